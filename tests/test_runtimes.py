"""The runtimes' contract, for the built-in ones and for one defined here."""

import runpy
import subprocess
import sys
from itertools import count

import onnx
import pytest
import torch
from safetensors.torch import load, save
from samples import enlivened, random_network

import nas
from evaluators.hardware import latency, stopwatch
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.target import Target
from evaluators.hardware.timings import read_timings
from evaluators.runtimes import RUNTIMES, ConversionError, Runtime
from evaluators.runtimes.onnx_runtime import onnxruntime
from nas.progress import Progress
from nas.targets import profiling
from nas.targets.deployment import Deployment, open_deployment
from nas.targets.kit import write_kit
from search_spaces.backends.module import NetworkModule
from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import conv_norm
from search_spaces.graph.builder import start
from search_spaces.graph.costs import costs
from search_spaces.graph.serialization import from_json, to_json

ORT = RUNTIMES["onnxruntime"]


class Toy(Runtime):
    name = "toy"
    aliases = ("plaything",)
    suffix = ".toy"

    def version(self):
        return "1.0"

    def serialize(self, network, weights, precision, calibration):
        return to_json(network).encode() + b"\n" + save(dict(weights))

    def load(self, file, threads):
        graph, _, weights = file.partition(b"\n")
        module = NetworkModule(from_json(graph)).eval().requires_grad_(False)
        module.load_state_dict(load(weights))
        return lambda images: module(torch.from_numpy(images)).numpy()


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(RUNTIMES, "toy", Toy())
    return RUNTIMES["toy"]


@pytest.fixture(autouse=True)
def brief_timings(monkeypatch):
    monkeypatch.setattr(stopwatch, "_MAX_CALLS", 1)
    monkeypatch.setattr(latency, "drift_reference", lambda: tiny(side=4))
    monkeypatch.setattr(profiling, "sample_networks", lambda *_: map(tiny, count(1)))


def tiny(channels=8, side=8, classes=3):
    features = conv_norm(start((3, side, side)), "stem", channels, activation="relu")
    return pooled_classifier(features, classes).finish()


def test_a_target_is_parsed_without_any_numerical_library():
    code = "import sys; sys.modules.update(torch=None, numpy=None, onnxruntime=None, onnx=None)\n"
    code += "from evaluators.hardware.target import Target; print(Target.parse('int8'))"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "onnxruntime,int8,threads=1,batch=1\n"


@pytest.mark.parametrize("text", ["cuda,cpu", "ort,torch", "onnx:cuda", "cuda,int8", "toy,ort"])
def test_words_that_exclude_each_other_are_refused(text, toy):
    with pytest.raises(nas.InputError, match="exclude"):
        Target.parse(text)


@pytest.mark.parametrize("name", [*RUNTIMES, "toy"])
def test_a_converted_file_gives_the_modules_outputs(name, toy):
    runtime, network = RUNTIMES[name], random_network(0, 0.25)
    module = NetworkModule(network)
    enlivened(module, network.input)
    pixels = torch.randint(256, (19, *network.input), dtype=torch.uint8)
    expected = module.eval()(pixels / 255).detach()
    assert expected.std(0).min() > 0.01
    file = runtime.convert(network, module.state_dict(), "fp32", pixels)
    tolerance = 2e-2 if name == "cuda" else 1e-3  # GPUs may convolve in TensorFloat-32.
    torch.testing.assert_close(runtime.outputs(file, pixels), expected, atol=tolerance, rtol=0)
    assert runtime.seconds_per_image(network) > 0
    with pytest.raises(ConversionError, match=f"{name} cannot load"):
        runtime.outputs(file[:100], pixels)


def test_backend_failures_are_conversion_errors():
    pixels = torch.zeros((2, 3, 9, 9), dtype=torch.uint8)
    with pytest.raises(ConversionError, match=r"cannot convert.*stem"):
        ORT.convert(tiny(), {}, "fp32", pixels)
    with pytest.raises(ConversionError, match="cannot run"):
        ORT.outputs(ORT.random_weight_file(tiny(), "fp32"), pixels)
    with pytest.raises(ConversionError, match="at most 2 GiB"):
        ORT.convert(tiny(channels=30_000, classes=20_000), {}, "int8", pixels)


def test_an_int8_file_asks_for_no_more_than_the_float_one():
    int8, fp32 = (
        onnx.load_from_string(ORT.random_weight_file(random_network(0, 0.25), precision))
        for precision in ("int8", "fp32")
    )
    onnx.checker.check_model(int8)
    assert (int8.ir_version, int8.opset_import) == (fp32.ir_version, fp32.opset_import)


def test_a_runtime_from_outside_is_parsed_profiled_and_timed(toy, tmp_path):
    target = Target.parse("Plaything, cpu")
    assert target == Target("toy", "fp32")
    nas.profile("toy", time="0.1s", out=tmp_path / "toy.json", quiet=True)
    profile = nas.profile(tmp_path / "toy.json")
    assert profile.target == target and profile.hardware.endswith(", toy 1.0")
    deployment = open_deployment(target, profile, {"latency_ms"}, 0, Progress(quiet=True))
    assert deployment.describe() == {"hardware": profile.hardware, "remote": False}
    assert deployment.costs(tiny()).latency_ms == profile.latency(tiny()) > 0
    assert deployment.measure([tiny()])[0].latency_ms > 0
    assert toy.layer_times(tiny(), target) is None
    with pytest.raises(nas.InputError, match="toy has no kits"):
        nas.write_kit(tmp_path / "kit", target="toy", quiet=True)


def test_a_simulators_speed_is_never_given_as_the_devices(toy):
    toy.can_time = False
    assert Deployment(Target("toy")).measure([tiny()]) == [None]
    with pytest.raises(nas.InputError, match="cannot be timed on this machine"):
        nas.profile("toy", quiet=True)


@pytest.mark.parametrize("good_calls", [0, 2])
def test_a_network_that_fails_while_it_is_timed_fails_alone(good_calls, toy):
    def flaky_load(file, threads):
        run, calls = Toy.load(toy, file, threads), []

        def flaky_run(images):
            calls.append(None)
            if images.shape[-1] == 9 and len(calls) > good_calls:
                raise IndexError("no kernel for odd sizes")
            return run(images)

        return flaky_run

    toy.load = flaky_load
    deployment, networks = Deployment(Target("toy")), [tiny(), tiny(side=9), tiny(side=10)]
    results = deployment.measure_each(networks)
    assert [type(result) for result in results] == [Measurement, ConversionError, Measurement]
    with pytest.raises(ConversionError, match=r"toy cannot run.*no kernel for odd sizes"):
        deployment.measure(networks)


def test_profiling_stops_if_hardly_any_network_runs(toy):
    def check(network, precision):
        if network.input != (3, 4, 4):  # all but the reference
            raise ConversionError("toy lacks an operation")

    toy.check = check
    with pytest.raises(nas.InputError, match=r"too few networks.*lacks an operation"):
        nas.profile("toy", quiet=True)


@pytest.mark.parametrize(
    ("network", "shape", "target", "reason"),
    [
        ("resnet50", "3x9999x9999", "onnxruntime", "at most 1T can be timed"),
        ("mobilenet_v2", "3x4000x4000", "torch,batch=4096", "GB of memory"),
    ],
)
def test_a_network_too_large_to_time_is_refused(network, shape, target, reason):
    with pytest.raises(nas.InputError, match=reason):
        nas.inspect(network, input=shape, target=target)


def test_networks_that_fit_in_memory_only_alone_are_timed_alone(toy, monkeypatch):
    group_sizes, time = [], stopwatch.Stopwatch.time

    def recorded_time(self, calls, *turns):
        group_sizes.append(len(calls))
        return time(self, calls, *turns)

    monkeypatch.setattr(stopwatch.Stopwatch, "time", recorded_time)
    network = tiny(side=64)
    toy.free_memory = lambda: 3 * costs(network).peak_memory_bytes
    assert all(Deployment(Target("toy")).measure([network, network]))
    assert group_sizes == [1, 1]


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_kit_never_times_the_cpu_under_another_providers_name(tmp_path, monkeypatch, capsys):
    too_large = tiny(channels=30_000, classes=20_000)
    write_kit(tmp_path, Target(batch=2), [too_large, tiny()], Progress())
    assert "leaves out" in capsys.readouterr().err

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["run.py", *arguments])
        runpy.run_path(str(tmp_path / "run.py"), run_name="__main__")

    # This is how the library looks if a provider was compiled in, but cannot start.
    missing = "NnapiExecutionProvider"
    monkeypatch.setattr(
        onnxruntime(), "get_available_providers", lambda: [missing, "CPUExecutionProvider"]
    )
    with pytest.raises(SystemExit):
        run("--provider", missing)
    assert f"{missing} did not start" in capsys.readouterr().err
    assert not list(tmp_path.glob("*.csv"))
    run()
    timings = read_timings(tmp_path / "timings.csv")
    assert [*timings.by_name] == [f"net-{tiny().fingerprint}"]
    assert "CPUExecutionProvider" in timings.device
