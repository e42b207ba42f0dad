"""The files for LiteRT, TFLite Micro, OpenVINO and ONNX Runtime: results, sizes and arenas."""

import json
import os
import shutil
import subprocess
import sys
from random import Random

import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from samples import CLASSES, TASKS, lively_module, picture, random_network, varied_images
from test_backends import JOINS, ON_MAPS, ON_VECTORS, features
from test_docs import blocks

import nas
from evaluators.data.dataset import load_dataset
from evaluators.hardware.target import Target
from evaluators.hardware.timings import read_timings
from evaluators.runtimes import RUNTIMES, ConversionError, quantization
from evaluators.runtimes.base import UnsupportedError, metadata_allowance
from evaluators.runtimes.openvino import openvino
from evaluators.runtimes.tflite_micro import open_interpreter
from nas.cli.main import main
from nas.progress import Progress
from nas.runs.results import Results
from nas.targets.kit import write_kit
from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import conv_norm
from search_spaces.errors import Unbuildable
from search_spaces.graph import ops
from search_spaces.graph.builder import start
from search_spaces.graph.costs import costs
from search_spaces.spaces.catalogue import SPACES

LITERT, MICRO = RUNTIMES["litert"], RUNTIMES["tflite-micro"]
# These are the primitives that may be refused, in some runtime or precision.
RARE = (ops.LayerNorm, ops.GroupNorm, ops.ResponseNorm, ops.Power, ops.Divide, ops.ELU)
RARE_FUNCTIONS = ("gelu", "gelu_tanh", "mish", "selu", "softplus", "exp")


def is_rare(op):
    is_rare_kind = isinstance(op, RARE) or getattr(op, "mode", None) == "replicate"
    return is_rare_kind or getattr(op, "function", None) in RARE_FUNCTIONS


def finished(x):
    flat = x.apply("flatten", ops.Flatten()) if len(x.shape) == 3 else x
    return flat.apply("classifier", ops.Linear(4)).finish()


def assert_agrees(network, runtimes, int8_error=0.08):
    """Each file gives PyTorch's outputs and is within its predicted size, or is refused by name."""
    module = lively_module(network)
    pixels = (255 * varied_images(4, network.input)).byte()
    expected = module(pixels / 255).detach()
    for runtime in runtimes:
        for precision, error in (("fp32", 2e-4), ("int8", int8_error)):
            try:
                file = runtime.convert(network, module.state_dict(), precision, pixels)
            except UnsupportedError as refusal:
                assert any(is_rare(node.op) and node.name in str(refusal) for node in network.nodes)
                continue
            difference = (runtime.outputs(file, pixels) - expected).abs().max()
            assert difference < error * expected.abs().max(), (runtime.name, precision)
            predicted = runtime.costs(network, precision).weight_bytes
            assert len(file) <= predicted - metadata_allowance(network), (runtime.name, precision)


@pytest.mark.parametrize("op", ON_MAPS, ids=str)
def test_every_primitive_on_a_map(op):
    pooled = features().apply("before", ops.Pool("max", (1, 1), (1, 1)))  # so that nothing folds
    assert_agrees(finished(pooled.apply("tested", op)), [LITERT, MICRO])


@pytest.mark.parametrize("op", ON_VECTORS, ids=str)
def test_every_primitive_on_a_vector(op):
    x = features().apply("flat", ops.Flatten()).apply("dense", ops.Linear(8)).apply("tested", op)
    x = x.apply("map", ops.Unflatten()).apply("along", ops.ChannelConv(3))
    assert_agrees(finished(x), [LITERT, MICRO])


@pytest.mark.parametrize("op", JOINS, ids=str)
def test_every_join(op):
    x = features()
    y = x.apply("other", ops.Conv(12)).apply("positive", ops.Activation("sigmoid"))
    assert_agrees(finished(x.apply("tested", op, y, *[x] * 10 * (op.arity is None))), [MICRO])


@pytest.mark.parametrize("seed", range(60))
def test_windows_of_any_geometry(seed):
    rng = Random(seed)
    kernel, stride = ((rng.randint(1, 5), rng.randint(1, 3)) for _ in range(2))
    padding = tuple(rng.randint(0, side // 2) for side in kernel)
    x = start((4, rng.randint(3, 9), rng.randint(3, 9))).apply("normalize", ops.Normalize())
    if seed % 2:
        op = ops.Conv(rng.choice((4, 8)), kernel, stride, padding, rng.choice((1, 2, 4, 4)))
        x = x.apply("pad", ops.Pad((0, 1), (1, 2))) if seed % 3 == 0 else x
    else:
        kind, ceil, counted = rng.choice(["max", "average"]), *rng.choices([False, True], k=2)
        op = ops.Pool(kind, kernel, stride, padding, ceil, counted)
    try:
        network = finished(x.apply("tested", op))
    except Unbuildable:
        network = finished(x)
    assert_agrees(network, [LITERT, MICRO])


def small_network_of(space):
    networks = (random_network(seed, 0.3, space, TASKS[:2]) for seed in range(12))
    return min(networks, key=lambda network: costs(network).macs)


@pytest.mark.parametrize("space", [name for name in SPACES if name not in ("macro", "nb201")])
def test_a_random_network_of_each_space_agrees(space):
    others = ["onnxruntime", "openvino"] if space in ("mobile", "inception") else []
    runtimes = [LITERT, MICRO, *(RUNTIMES[name] for name in others)]
    assert_agrees(small_network_of(space), runtimes, int8_error=0.3)


def many_gates():
    """Its activations are so small that planning where to put them takes more room than they do."""
    x = start((3, 2, 2))
    for number in range(12):
        x = conv_norm(x, f"conv{number}", 16 + number, activation="relu")
        x = x.apply(f"gate{number}", ops.Multiply(), x.apply(f"mean{number}", ops.GlobalPool()))
    return finished(x)


@pytest.mark.parametrize("space", ["mobile", "residual", "dense", "shuffle", "many gates"])
def test_the_predicted_arena_and_file_are_close_to_the_real_ones(space):
    network = small_network_of(space) if space in SPACES else many_gates()
    predicted, file = MICRO.costs(network, "int8"), MICRO.random_weight_file(network, "int8")
    assert len(file) > 0.92 * (predicted.weight_bytes - metadata_allowance(network))
    open_interpreter(file, predicted.peak_memory_bytes)
    with pytest.raises(RuntimeError):
        open_interpreter(file, int(0.95 * predicted.peak_memory_bytes))


def test_a_microcontroller_copies_no_large_tensor_to_pad_it():
    x = start((3, 16, 16)).apply("normalize", ops.Normalize())
    x = conv_norm(x, "expand", 48, activation="relu6")
    x = conv_norm(x, "depthwise", 48, 3, 2, groups=48, activation="relu")
    network = pooled_classifier(x, 3).finish()
    names = MICRO.lowered(network, "int8")[1].operator_names()
    assert names == ["CONV_2D", "DEPTHWISE_CONV_2D", "MEAN", "RESHAPE"]


@pytest.mark.parametrize("activation", ["relu", "hardswish", "silu"])
@pytest.mark.parametrize("name", ["litert", "onnxruntime"])
def test_int8_keeps_channels_that_are_far_smaller_than_others(name, activation):
    """As in MobileNetV3's stem, a depthwise layer amplifies channels that one scale would erase."""
    x = conv_norm(start((3, 8, 8)), "stem", 8, 3, activation=activation)
    network = finished(conv_norm(x, "depthwise", 8, 3, groups=8))
    module, runtime = lively_module(network), RUNTIMES[name]
    pixels = (255 * varied_images(32, network.input)).byte()
    with torch.no_grad():
        module.stem.norm.weight.copy_(torch.tensor([20, 0.1]).repeat(4))
        module.use_batch_statistics()(pixels / 255)
        expected = module.eval()(pixels / 255)
    file = runtime.convert(network, module.state_dict(), "int8", pixels)
    assert (runtime.outputs(file, pixels) - expected).square().mean() < 0.01 * expected.var()


def test_a_search_passes_over_what_its_target_cannot_run(tmp_path):
    @nas.space
    def space(x, choose, classes):
        activation = choose("activation", ["gelu", "relu", "mish"])
        x = conv_norm(x, "stem", choose("channels", [4, 8, 12, 16]), 3, activation=activation)
        return pooled_classifier(x, classes)

    options = {"input": "3x8x8", "classes": 3, "trials": 2, "time": "10s", "quiet": True}
    run = nas.search(space=space, budget="9KB", target="tflite-micro", out=tmp_path, **options)
    used = {node.op for candidate in Results(run).candidates for node in candidate.network.nodes}
    assert {op.function for op in used if isinstance(op, ops.Activation)} == {"relu"}


@pytest.fixture(scope="module")
def firmware(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("firmware")
    options = {"data": photos, "time": "14s", "trials": 2, "quiet": True}
    run = nas.search(budget=["30KB", "24KB-RAM"], target="tflm", out=folder / "run", **options)
    return run, run.export(folder / "export")


def held_out(run, photos):
    """Returns the test images in NHWC order, and their labels."""
    test = load_dataset(photos, earlier=Results(run).folder.read_split()).test
    pixels, labels = test.exact(run.network().input)
    return pixels[:].permute(0, 2, 3, 1).contiguous().numpy(), labels.numpy()


def test_a_microcontrollers_file_fits_both_budgets_and_has_its_accuracy(firmware, photos):
    run, folder = firmware
    file, card = (
        (folder / "model.tflite").read_bytes(),
        json.loads((folder / "model.json").read_text()),
    )
    assert len(file) == card["formats"]["c"]["bytes"] <= card["weight_bytes"] <= 30_000
    interpreter = open_interpreter(file, 24_000)
    grid = interpreter.get_input_details(0)["quantization_parameters"]
    images, labels = held_out(run, photos)
    answers = []
    for image in np.round(images / 255 / grid["scales"]) + grid["zero_points"]:
        interpreter.set_input(image[None].astype(np.int8), 0)
        interpreter.invoke()
        answers.append(interpreter.get_output(0).argmax())
    assert np.mean(answers == labels) == card["test_accuracy"]
    assert card["latency_ms"] is None and run.candidates.latency_ms.isna().all()
    model = schema.ModelT.InitFromPackedBuf(file)
    assert json.loads(bytes(model.buffers[model.metadata[0].buffer].data))["classes"] == CLASSES
    assert {tensor.type for tensor in model.subgraphs[0].tensors} == {
        schema.TensorType.INT8,
        schema.TensorType.INT32,
    }


# It stands in for TFLite Micro, and prints the array and the input that the example has prepared.
HARNESS = """
#include <stdio.h>
#include "model_data.h"
#define COUNT (MODEL_HEIGHT * MODEL_WIDTH * MODEL_CHANNELS)
int classify(const uint8_t *pixels);
static model_value input[COUNT], scores[MODEL_OUTPUTS] = {-5, 9, 2};
model_value *model_input(void) { return input; }
const model_value *model_run(void) { return scores; }
int main(void) {
  static uint8_t pixels[COUNT];
  for (int i = 0; i < COUNT; i++) pixels[i] = i;
  int answer = classify(pixels);
  fwrite(input, 1, 256, stdout);
  fwrite(model_data, 1, model_data_len, stdout);
  return answer;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_c_example_compiles_and_its_array_is_the_file(firmware, tmp_path):
    folder = firmware[1]
    (tmp_path / "main.c").write_text(HARNESS)
    sources = [tmp_path / "main.c", folder / "example.c", folder / "model_data.c"]
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{folder}"]
    subprocess.run(["cc", *flags, *sources, "-o", tmp_path / "main"], check=True)
    result = subprocess.run([tmp_path / "main"], capture_output=True)
    assert result.returncode == 1
    assert np.frombuffer(result.stdout[:256], np.int8).tolist() == list(range(-128, 128))
    assert result.stdout[256:] == (folder / "model.tflite").read_bytes()


def test_the_manuals_example_classifies_a_photo(firmware, tmp_path, monkeypatch):
    shutil.copytree(firmware[1], tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    picture(2, np.random.default_rng(0)).save("new.jpg")
    exec(blocks("docs/devices.md", "python")[0], names := {})
    module, result = firmware[0].module(), names["result"]
    expected = module(module.preprocess(names["Image"].open("new.jpg"))[None]).detach().numpy()
    scale, zero_point = result["quantization"]
    logits = scale * (names["interpreter"].get_tensor(result["index"]).astype(int) - zero_point)
    assert np.abs(logits - expected).max() < 0.2 * np.abs(expected).max()


def test_a_kit_for_litert_is_small_and_runs_alone(tmp_path):
    large = finished(start((3, 4, 4)).apply("wide", ops.Conv(8000)))
    write_kit(tmp_path, Target.parse("litert,int8"), [large, finished(features())], Progress(True))
    size = len(LITERT.random_weight_file(large, "int8"))
    assert (tmp_path / f"networks/net-{large.fingerprint}.tflite.gz").stat().st_size < size / 40
    code = "import runpy, sys; sys.modules.update(nas=None, evaluators=None, torch=None)\n"
    code += "runpy.run_path('run.py', run_name='__main__')"
    for arguments in ([], ["--unpack"]):
        subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, check=True)
    assert len(read_timings(tmp_path / "timings.csv").by_name) == 2
    assert (tmp_path / f"networks/net-{large.fingerprint}.tflite").stat().st_size == size


def test_a_microcontroller_is_timed_only_through_a_kit(firmware, tmp_path):
    run = shutil.copytree(firmware[0].path, tmp_path / "run")
    with pytest.raises(nas.InputError, match="cannot be timed on this machine"):
        nas.profile("tflite-micro", quiet=True)
    kit = nas.write_kit(tmp_path / "kit", run, quiet=True)
    rows = [f"{file.name},42" for file in kit.glob("networks/*.tflite")]
    (kit / "board.csv").write_text("\n".join(["file,latency_ms", *rows]))
    assert set(nas.verify(run, kit / "board.csv").front.latency_ms) == {42}


def test_a_float_run_is_exported_in_every_format(run, photos, tmp_path):
    assert (
        main(["export", str(run.path), "--format", "tflite,OpenVINO", "--out", str(tmp_path)]) == 0
    )
    images, _ = held_out(run, photos)
    images = (images[:1] / 255).astype(np.float32)
    expected = run.module()(torch.from_numpy(images).permute(0, 3, 1, 2)).detach().numpy()
    interpreter = Interpreter(str(tmp_path / "model.tflite"))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], images)
    interpreter.invoke()
    logits = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    core = openvino().Core()
    model = core.read_model(tmp_path / "model.xml")
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.testing.assert_allclose(compiled(images.transpose(0, 3, 1, 2))[0], expected, atol=1e-3)
    (entry,) = onnx.load(tmp_path / "model.onnx").metadata_props
    for text in (entry.value, model.get_rt_info("nas").astype(str)):
        assert json.loads(text)["classes"] == CLASSES


def test_an_export_that_int8_would_ruin_is_refused(run, tmp_path, monkeypatch):
    def blind(*arguments, quantize=quantization.quantize):
        model = quantize(*arguments)
        return model._replace(grids=[grid._replace(scale=1e3) for grid in model.grids])

    monkeypatch.setattr(quantization, "quantize", blind)
    with pytest.raises(nas.InputError, match=r"falls from \d+.*to 33\.3%.*--max-loss"):
        run.export(tmp_path / "model", precision="int8", format="tflite")
    assert not (tmp_path / "model").exists()
    folder = run.export(tmp_path / "model", precision="int8", format="tflite", max_loss=100)
    assert json.loads((folder / "model.json").read_bytes())["test_accuracy"] == pytest.approx(1 / 3)


def test_an_int8_file_that_openvino_gets_wrong_is_refused(monkeypatch):
    network, runtime = finished(features()), RUNTIMES["openvino"]
    pixels = (255 * varied_images(4, network.input)).byte()
    monkeypatch.setattr(runtime, "load", lambda *_: lambda images: np.zeros((len(images), 4)))
    with pytest.raises(ConversionError, match="wrong results"):
        runtime.convert(network, lively_module(network).state_dict(), "int8", pixels)


def test_weights_that_are_not_finite_are_refused():
    network = finished(features())
    weights = lively_module(network).state_dict()
    weights["stem.bias"][0] = torch.nan
    with pytest.raises(ConversionError, match="not finite"):
        LITERT.convert(network, weights, "int8", torch.zeros(2, *network.input).byte())


def test_openvino_is_imported_with_its_telemetry_off(tmp_path):
    """The sender is replaced first, so nothing leaves this process even if the test fails."""
    code = """
from openvino_telemetry.utils.sender import TelemetrySender
sent = []
TelemetrySender.send = lambda *arguments, **keywords: sent.append(arguments)
from evaluators.runtimes.openvino import openvino
openvino().Core()
print(len(sent))
"""
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"0\n"
    assert not list(tmp_path.iterdir())
