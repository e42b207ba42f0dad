"""Timing, predicting and metering. No test here depends on how fast this machine is."""

import json
from collections import Counter
from itertools import count, islice, product
from random import Random

import onnx
import pytest
import torch
from samples import random_network, simulated_ms

import nas
from evaluators.hardware import energy, stopwatch, workload
from evaluators.hardware.execution import RuntimeTraits, steps
from evaluators.hardware.latency import Benchmarker
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.profile import Profile
from evaluators.hardware.random_weights import noise
from evaluators.hardware.regression import fit_predictor
from evaluators.hardware.sample_networks import sample_networks
from evaluators.hardware.target import Target
from evaluators.runtimes import RUNTIMES
from evaluators.runtimes.onnx_runtime import onnxruntime
from search_spaces.graph import ops
from search_spaces.graph.costs import stage_costs

ORT = RUNTIMES["onnxruntime"]
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def networks(seed, number):
    return list(islice(sample_networks(seed, 3e7, 1e6), number))


def test_targets_in_any_spelling():
    assert Target.parse("") == Target.parse("CPU") == Target("onnxruntime", "fp32", 1, 1)
    assert Target.parse("Batch = 8, INT8 ort,threads=2") == Target("onnxruntime", "int8", 2, 8)
    assert Target.parse("torch:cuda").runtime == "cuda"
    target = Target("torch", "fp32", 3, 4)
    assert Target.parse(str(target)) == target


class FakeTime:
    """Calls take their set time, or three times that while the machine is busy."""

    def __init__(self, monkeypatch, busy):
        self.now, self.busy = 0.0, busy
        monkeypatch.setattr(stopwatch, "perf_counter", lambda: self.now)

    def call(self, ms, first_ms=None):
        calls = count()

        def run():
            taken = first_ms if first_ms and not next(calls) else ms
            self.now += taken / 1000 * (3 if self.busy(self.now) else 1)

        return run


def test_the_stopwatch_warms_up_and_redoes_disturbed_turns(monkeypatch):
    clock = FakeTime(monkeypatch, busy=lambda now: 0.05 < now < 0.4)
    watch = stopwatch.Stopwatch(clock.call(0.5))
    quick, slow = watch.time([clock.call(1, first_ms=50), clock.call(8)], turns=5, spare_turns=20)
    assert quick == pytest.approx((1, 1, 0, 0), abs=1e-6)
    assert slow.median_ms == pytest.approx(8)


def test_the_stopwatch_reports_drift_that_lasts(monkeypatch):
    clock = FakeTime(monkeypatch, busy=lambda now: True)
    (timing,) = stopwatch.Stopwatch(clock.call(0.5), usual_ms=0.5).time([clock.call(1)], 3, 3)
    assert (timing.median_ms, timing.drift) == pytest.approx((3, 2))


@pytest.mark.parametrize(
    "target", ["ort", "int8,batch=2,threads=2", "torch,batch=3", pytest.param("cuda", marks=NO_GPU)]
)
def test_each_runtime_measures_and_leaves_torchs_threads_alone(target):
    threads = torch.get_num_threads()
    (measured,) = Benchmarker(Target.parse(target)).measure([random_network(0, 0.2)], 2, 0)
    assert 0 < measured.latency_ms <= measured.p95_ms and torch.get_num_threads() == threads


def test_random_weights_keep_activations_in_a_normal_range():
    for network in networks(0, 28):
        run = ORT.load(ORT.random_weight_file(network, "fp32"), 1)
        assert 1e-6 < abs(run(noise(1, network.input))).max() < 1e30


def test_steps_are_what_onnx_runtime_is_left_with(tmp_path):
    options = onnxruntime().SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.onnx"), 3
    block = {"AVX2": 8, "AVX512": 16}.get(torch.backends.cpu.get_cpu_capability())
    if not block:
        pytest.skip("ONNX Runtime holds channels in blocks on x86 only")
    for seed in range(12):
        network = random_network(seed, 0.5)
        onnxruntime().InferenceSession(
            ORT.random_weight_file(network, "fp32"), options, ["CPUExecutionProvider"]
        )
        theirs = Counter(node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node)
        ours = Counter(
            step.op if isinstance(step.op, str) else type(step.op).__name__
            for step in steps(network, RuntimeTraits(block, False))
        )
        assert (ours["Conv"], ours["Add"]) == (theirs["Conv"], theirs["Add"])
        assert ours["reorder in"] == theirs["ReorderInput"]


def test_padding_counts_equal_brute_force():
    for side, kernel, stride, dilation in product(range(1, 9), (1, 2, 3, 5), (1, 2, 3), (1, 2)):
        for padding in range(kernel):
            op = ops.Conv(1, (kernel,) * 2, (stride,) * 2, (padding,) * 2, dilation=(dilation,) * 2)
            starts = range(-padding, side + padding - dilation * (kernel - 1), stride)
            inside = [
                sum(0 <= at + tap * dilation < side for tap in range(kernel)) for at in starts
            ]
            assert workload._taps_read(op, 0, side, len(starts)) == sum(inside)
            assert workload._edge(op, side, len(starts)) == sum(taps < kernel for taps in inside)


@pytest.fixture(scope="module")
def profile():
    rng = Random(0)
    samples = []
    for index, network in enumerate(networks(0, 250)):
        is_disturbed = index % 25 == 0
        ms = simulated_ms(network) * (2 if is_disturbed else rng.gauss(1, 0.01))
        samples.append((network, Measurement(ms, noise=0.01, energy_mj=3 * ms)))
    return Profile.fitted(Target(), "a board", samples)


def test_a_fit_predicts_unseen_networks_and_states_its_error(profile):
    errors = sorted(
        abs(profile.latency(network) / simulated_ms(network) - 1) for network in networks(1, 100)
    )
    assert errors[50] < 0.03 and errors[90] < 0.1
    assert 0.0067 < profile.latency.errors.median < 0.0067 + 2 * errors[50]  # the noise, and ours
    network = random_network(1, 0.5)
    assert profile.energy(network) == pytest.approx(3 * profile.latency(network), rel=0.01)
    load = workload.workload(network, profile.latency.traits)
    assert profile.latency(network) == pytest.approx(
        sum(price * load[kind] for kind, price in profile.latency.prices.items())
    )


def test_a_fit_finds_out_whether_a_runtime_prunes_zero_edges():
    space, rng = nas.open_space("nb201", input="3x32x32", classes=10), Random(0)
    cells = [{f"x{at}": rng.choice([0, 0, 1, 3]) for at in range(5)} | {"x5": 0} for _ in range(30)]
    built = [space.build(cell).network for cell in cells]

    def needed_convolutions(cell):
        """Node 2 feeds only the last edge, which is none."""
        reaches_output = cell["x3"] or cell["x4"]
        return 1 + bool(reaches_output) * [
            cell["x0"] * bool(cell["x4"]),
            cell["x3"],
            cell["x4"],
        ].count(3)

    assert fit_predictor(built, [*map(needed_convolutions, cells)]).traits.prunes
    assert not fit_predictor(
        built, [stage_costs(network)[2].macs + 1e7 for network in built]
    ).traits.prunes


def test_a_profile_file_reads_back_and_outlives_the_kinds_of_work(profile, tmp_path):
    file, network = tmp_path / "board.json", random_network(2, 0.5)
    file.write_bytes(profile.to_bytes())
    assert Profile.read(file).latency(network) == profile.latency(network)
    document = json.loads(profile.to_bytes())
    file.write_text(json.dumps(document | {"kinds": 0, "latency": None}))
    assert Profile.read(file).latency(network) == pytest.approx(profile.latency(network))
    for change in (
        {"format": 2},
        {"latency": {"habits": [8, 0], "prices": {"run": -1}}},
        {"noise": "x"},
    ):
        file.write_text(json.dumps(document | change))
        with pytest.raises(nas.InputError, match="profile"):
            Profile.read(file)


def test_rapl_sums_packages_and_survives_a_wrap(tmp_path, monkeypatch):
    zones = {"intel-rapl:0": "package-0", "intel-rapl:1": "package-1", "intel-rapl:0:0": "core"}
    for zone, name in zones.items():
        (tmp_path / zone).mkdir()
        for file, text in {"name": name, "energy_uj": 9000, "max_energy_range_uj": 10_000}.items():
            (tmp_path / zone / file).write_text(f"{text}\n")

    def call():
        for zone in zones:
            file = tmp_path / zone / "energy_uj"
            file.write_text(str((int(file.read_text()) + 1500) % 10_000))

    ticks = count()
    monkeypatch.setattr(energy, "POWERCAP", tmp_path)
    monkeypatch.setattr(energy, "perf_counter", lambda: next(ticks) / 100)
    assert energy.cpu_meter().millijoules(call) == pytest.approx(3)
    (tmp_path / "intel-rapl:1/energy_uj").unlink()
    assert energy.cpu_meter() is None
