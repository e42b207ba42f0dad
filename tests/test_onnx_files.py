"""ONNX files as models. ONNX Runtime, or the exported module, gives the expected outputs."""

import numpy as np
import onnx
import pytest
import timm
import torch
from onnx import TensorProto, helper, numpy_helper
from samples import assert_close, enlivened, macs, val_accuracy, varied_images
from torch import nn

import nas
from evaluators.runtimes.onnx_runtime import open_session
from nas.models.batch_norms import with_batch_norms
from nas.models.loader import load_model
from search_spaces.graph import ops
from search_spaces.graph.costs import costs

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
SHAPE = (3, 32, 32)


def exported(module, path, images, **options):
    torch.onnx.export(module, (images,), path, input_names=["x"], dynamo=False, **options)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_efficientnet", {"dynamic_axes": {"x": {0: "n", 2: "h", 3: "w"}}}),
        ("test_convnext", {"opset_version": 13}),
        ("test_efficientnet_gn", {}),
    ],
)
@torch.no_grad()
def test_timm_models_import_from_onnx_with_equal_outputs(name, options, tmp_path):
    theirs, images = enlivened(timm.create_model(name), SHAPE), varied_images(3, SHAPE)
    ours = nas.load(exported(theirs, tmp_path / "net.ONNX", images[:2], **options), input=SHAPE)
    assert_close(ours(images), theirs(images))
    direct = nas.load(theirs, input=SHAPE).network
    assert costs(ours.network).macs == costs(direct).macs
    activations = [
        [node.op for node in network.nodes if isinstance(node.op, ops.Activation)]
        for network in (ours.network, direct)
    ]
    assert activations[0] == activations[1]


@torch.no_grad()
def test_merged_batch_norms_come_back_and_change_no_output(tmp_path):
    theirs, images = (
        enlivened(timm.create_model("test_resnet"), (3, 64, 64)),
        varied_images(8, (3, 64, 64)),
    )
    pixels = (255 * images).round().byte()
    merged = load_model(exported(theirs, tmp_path / "net.onnx", images), weights=True)
    module = with_batch_norms(merged.sized_for(None), pixels).module()
    assert costs(module.network).params == sum(weight.numel() for weight in theirs.parameters())
    assert_close(module(images), theirs(images))
    assert_close(module.train()(pixels / 255), theirs(pixels / 255))


def write(path, nodes, constants, shape, dtype=TensorProto.FLOAT, outputs=None):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", dtype, shape)],
        outputs or [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 4])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, {"names": "{0: 'd', 1: 'b', 2: 'c', 3: 'a'}"})
    onnx.save(model, path)
    return model


@torch.no_grad()
def test_a_file_in_tensorflows_style_takes_images_from_0_to_1(tmp_path):
    node, rng = helper.make_node, np.random.default_rng(0)
    same = {"strides": [2, 2], "auto_pad": "SAME_UPPER"}
    nodes = [
        node("Cast", ["x"], ["a"], to=TensorProto.FLOAT),
        node("Transpose", ["a"], ["b"], perm=[0, 3, 1, 2]),
        node("Conv", ["b", "kernel"], ["c"], **same),
        node("MaxPool", ["c"], ["d"], kernel_shape=[3, 3], **same),
        node("AveragePool", ["d"], ["e"], kernel_shape=[3, 3], **same),
        node("Transpose", ["e"], ["f"], perm=[0, 2, 3, 1]),
        node("Flatten", ["f"], ["g"]),
        node("MatMul", ["g", "matrix"], ["h"]),
        node("Add", ["h", "bias"], ["y"]),
        node("ArgMax", ["y"], ["label"], axis=1),
    ]
    shapes = {"kernel": (5, 3, 3, 3), "matrix": (20, 4), "bias": (4,)}
    constants = {name: rng.normal(size=size).astype("f") for name, size in shapes.items()}
    outputs = [
        helper.make_tensor_value_info("label", TensorProto.INT64, ["n", 1]),
        helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 4]),
    ]
    path = tmp_path / "keras.onnx"
    model = write(path, nodes, constants, ["n", 16, 16, 3], TensorProto.UINT8, outputs)
    pixels = rng.integers(0, 256, (3, 16, 16, 3), np.uint8)
    (expected,) = open_session(model).run(["y"], {"x": pixels})
    ours = nas.load(path)
    assert_close(ours(torch.tensor(pixels).permute(0, 3, 1, 2) / 255), torch.tensor(expected))
    assert list(ours.classes) == ["d", "b", "c", "a"]


@torch.no_grad()
def test_a_half_precision_file_with_its_weights_beside_it(tmp_path):
    theirs = nn.Sequential(nn.Conv2d(3, 8, 3, 4), nn.Hardswish(), nn.Flatten(), nn.Linear(512, 4))
    images = varied_images(2, SHAPE)
    path = exported(theirs.half().eval(), tmp_path / "half.onnx", images.half())
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="half.data")
    assert_close(nas.load(path)(images), theirs.float()(images))
    (tmp_path / "half.data").unlink()
    with pytest.raises(nas.InputError, match=r"not a whole ONNX model.*half\.data"):
        nas.load(path)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (helper.make_node("Sin", ["x"], ["y"]), "these ONNX operators: Sin"),
        (helper.make_node("DequantizeLinear", ["x", "by"], ["y"]), "quantised"),
        (helper.make_node("Resize", ["x", "", "by"], ["y"], mode="nearest"), "other outputs"),
    ],
)
def test_what_cannot_be_read_is_refused(node, message, tmp_path):
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    scales = {"by": np.array([1, 1, 0.4, 0.4], "f")}
    write(tmp_path / "net.onnx", [node], scales, [1, *SHAPE], outputs=outputs)
    with pytest.raises(nas.InputError, match=message):
        nas.inspect(tmp_path / "net.onnx")


def test_a_damaged_file_is_refused(tmp_path):
    (tmp_path / "net.onnx").write_text("version https://git-lfs")
    with pytest.raises(nas.InputError, match="not a whole ONNX model"):
        nas.inspect(tmp_path / "net.onnx")


def test_a_trained_file_is_compressed_with_its_classifier(trained, stripes, tmp_path):
    module, budget = trained.module(), macs(trained, 0.6)
    path = exported(module, tmp_path / "net.onnx", torch.rand(1, *module.network.input))
    run = nas.compress(path, budget=budget, data=stripes, epochs=2, out=tmp_path / "r", quiet=True)
    (before,) = run.summary()["sources"].values()
    assert not before["fine_tuned"] and val_accuracy(run) > 0.85
