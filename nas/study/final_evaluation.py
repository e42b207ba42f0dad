"""Timing and testing the front, once every choice of what to train has been made."""

from dataclasses import replace

from evaluators.compression.packing import pack
from evaluators.hardware.target import FP32
from evaluators.runtimes import ConversionError
from evaluators.training import TrainingError
from nas.execution.open_run import OpenRun
from nas.runs.candidate import Candidate
from nas.runs.results import Results
from nas.targets.measuring import measure, save_latency_shares

_MAX_BROKEN_DOWN = 8  # So many networks have their latency broken down by layer.


def evaluate_front(run: OpenRun) -> None:
    record, deployment, results = run.record, run.inputs.deployment, Results(run.folder.path)
    trained = [candidate for candidate in results.candidates if candidate.result]
    if not trained:
        reasons = {str(done.failure) for c in results.candidates for done in c.evaluations}
        raise TrainingError(f"no network could be trained ({'; '.join(reasons)})")
    for candidate in trained:
        if candidate.origin.is_packed:
            size = len(pack(results.model(candidate).weights))
            expected = candidate.expected._replace(weight_bytes=size)
            record.save_candidate(replace(candidate, expected=expected))
    timed: set[int] = set()
    while True:  # A measurement or a failure can bring other networks onto the front.
        results = Results(run.folder.path)
        picks = [*results.front, results.design, results.at_budget]
        shown = list(dict.fromkeys(pick for pick in picks if pick and pick in results.usable))
        if waiting := [candidate for candidate in shown if candidate.id not in timed]:
            run.progress.status("Measuring latency")
            measure(record, deployment, waiting)
            timed |= {candidate.id for candidate in waiting}
        # If every network is over the budget, the user may still want to know how good they are.
        elif _test(run, results, shown if results.front else results.usable):
            break
    by_interest = sorted(shown, key=lambda c: (c.result is not None, -c.val_score))
    for candidate in by_interest[:_MAX_BROKEN_DOWN]:
        save_latency_shares(record, deployment, candidate)


def _test(run: OpenRun, results: Results, candidates: list[Candidate]) -> bool:
    """Tests through the target's own file and an export's resizing, so that its figure is this one.

    Returns False if the runtime failed on one of them, which is then marked.
    """
    data, runtime, task = run.inputs.data, run.inputs.deployment.runtime, run.inputs.setup.task
    waiting = [
        candidate for candidate in candidates if candidate.result and not candidate.result.test
    ]
    for candidate in sorted(waiting, key=lambda c: c.input):  # The images are kept at one size.
        run.progress.status(f"Testing #{candidate.id}")
        pixels, labels = data.test.exact(candidate.input)
        try:
            files = [runtime.convert(*results.model(candidate), FP32, data.train.pixels)]
            if results.target.precision != FP32:
                files.append(results.quantized(candidate))
            outputs = [runtime.outputs(file, pixels) for file in files]
        except ConversionError as error:
            run.progress.note(f"#{candidate.id} failed on the target: {error}")
            run.state.failed_on_device.append(candidate.id)
            run.record.save_state()
            return False
        *in_float, test = (task.assess(each, labels, len(data.classes)).metrics for each in outputs)
        run.record.save_evaluation(
            replace(
                results.result_of(candidate),
                test=test,
                float_test=in_float[0] if in_float else {},
                test_images=len(labels),
            )
        )
    return True
