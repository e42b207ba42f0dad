"""The front's latency and test accuracy."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from safetensors.torch import load_file

from evaluators.hardware.breakdown import measured_shares
from evaluators.hardware.target import INT8, ONNX
from evaluators.training import TrainingError
from evaluators.training.onnx_inference import onnx_accuracies
from nas.budgets.budget import Budget
from nas.budgets.units import LATENCY
from nas.runs.pareto import best_filling, front_of
from nas.runs.record import LATENCY_SHARES, Candidate, Record, designed
from nas.study.workbench import Workbench
from nas.targets.deployment import Deployment
from search_spaces.backends.onnx import to_onnx

_MAX_BROKEN_DOWN = 8


def measure_front(bench: Workbench, metrics: Sequence[str], budget: Budget) -> None:
    """Only once every choice of what to train has been made."""
    bench.record.set_hardware(**bench.deployment.describe())
    candidates, facts = bench.record.candidates(), bench.record.facts()
    if not any(one.result for one in candidates):
        reasons = {done.failure for one in candidates for done in one.evaluations}
        raise TrainingError(f"no network could be trained ({'; '.join(map(str, reasons))})")
    bench.progress.status("Measuring latency")
    timed: set[int] = set()
    while True:  # a new measurement can bring other networks onto the front
        design = designed(candidates, facts) if "design" in facts else None
        rivals = filter(
            None, [design, design and best_filling(candidates, design, metrics, budget)]
        )
        picks = list(dict.fromkeys([*front_of(candidates, metrics, budget), *rivals]))
        if not (waiting := [one for one in picks if one.id not in timed]):
            break
        found = bench.deployment.measure([one.network for one in waiting])
        for candidate, measurement in zip(waiting, found, strict=True):
            bench.record.set_measurement(candidate.id, measurement)
            timed.add(candidate.id)
        candidates = bench.record.candidates()
    for one in sorted(picks, key=lambda one: -(one.merit or 1))[:_MAX_BROKEN_DOWN]:
        note_latency_shares(bench.record, bench.deployment, bench.record.candidate(one.id))
    _test(bench, picks or candidates)


def note_latency_shares(record: Record, deployment: Deployment, candidate: Candidate) -> None:
    """They are measured where ONNX Runtime is the target and is here, or else predicted."""
    network, ms = candidate.network, candidate.costs.latency_ms
    if is_measured := bool(deployment.benchmarker and deployment.target.runtime == ONNX):
        shares, total = measured_shares(network, deployment.target)
        ms = total if candidate.is_predicted(LATENCY) else ms
    elif deployment.profile:
        shares = deployment.profile.latency.shares(network)
    else:
        return
    found = {"shares": shares, "ms": ms, "measured": is_measured}
    record.set_detail(candidate.id, LATENCY_SHARES, found)


def _test(bench: Workbench, chosen: list[Candidate]) -> None:
    """With the ONNX file and the resizing that an export has, so that its accuracy is this one."""
    waiting = [one for one in chosen if one.result and one.result.test_accuracy is None]
    for shape, group in groupby(sorted(waiting, key=attrgetter("input")), attrgetter("input")):
        pixels, labels = bench.data.test.from_originals(shape), bench.data.test.labels
        for candidate in group:
            result = candidate.result
            assert result
            bench.progress.status(f"Testing #{candidate.id}")
            model = to_onnx(candidate.network, load_file(bench.folder.weights_file(result.id)))
            plain, balanced = onnx_accuracies(model.SerializeToString(), pixels, labels)
            scores = {}
            if bench.deployment.target.precision == INT8:
                scores["float_test_accuracy"] = plain
                quantised = bench.folder.int8_file(result.id).read_bytes()
                plain, balanced = onnx_accuracies(quantised, pixels, labels)
            scores |= {"test_accuracy": plain, "test_balanced_accuracy": balanced}
            bench.record.update_evaluation(result.id, **scores)
