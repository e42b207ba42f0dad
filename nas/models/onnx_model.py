"""Opening an ONNX file as a model, once ONNX Runtime has confirmed how we read it."""

import ast
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from evaluators.runtimes.onnx_runtime import open_session
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.importing.models import USUAL_SIDE, Foreign, class_names
from search_spaces.importing.onnx_files import OnnxModule, read_onnx

# Our outputs may differ from the runtime's by this share of the largest. The shares were chosen by
# hand, to allow for rounding in float32 and in float16.
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 3e-2
_CLASS_NAME_KEYS = ("names", "classes", "class_names")  # Ultralytics writes the first.


def onnx_model(path: Path, output: str | None) -> Foreign:
    model = read_onnx(path)
    module = OnnxModule(model, output)
    channels, height, width = module.image
    shape = (channels or 3, height or USUAL_SIDE, width or USUAL_SIDE)
    _check_reading(path, model, module, shape)
    sizes = next(iter(module.outputs.values()))
    return Foreign(
        module,
        shape,
        trained=True,
        std=(1 / 255,) if module.input_type == onnx.TensorProto.UINT8 else (1.0,),
        classes=class_names(_stated_classes(model), sizes[1] if sizes[1:] else None),
        is_fixed_size=bool(height and width),
        starts_normalized=True,
        has_merged_norms=True,
    )


def _check_reading(path: Path, model: onnx.ModelProto, module: OnnxModule, shape: Shape) -> None:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(module.input_type)
    scale = 255 if dtype == np.uint8 else 1
    image = (scale * np.random.default_rng(0).random((1, *shape))).astype(dtype)
    batch = image.transpose(0, 2, 3, 1) if module.is_channels_last else image
    try:
        feed = {module.input_name: batch.repeat(module.batch, 0)}
        expected = open_session(model).run(list(module.outputs), feed)
        with torch.no_grad():
            actual = module(torch.from_numpy(image.astype(np.float32)))
    except InputError:
        raise
    except Exception as error:  # The runtime has no common class of errors.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot run {path} ({reason})") from None
    is_half = any(t.data_type == onnx.TensorProto.FLOAT16 for t in model.graph.initializer)
    tolerance = _HALF_TOLERANCE if is_half else _TOLERANCE
    for theirs, ours in zip(expected, actual.values(), strict=True):
        first = theirs.reshape(module.batch, -1)[0].astype(np.float32)
        allowed = tolerance * np.abs(first).max()
        if first.size != ours.numel() or not np.allclose(ours.flatten(), first, 0, allowed):
            raise InputError(
                f"cannot import {path}: our reading of it gives other outputs than ONNX Runtime. "
                "Give the PyTorch model that it came from"
            )


def _stated_classes(model: onnx.ModelProto) -> Any:
    for entry in model.metadata_props:
        if entry.key in _CLASS_NAME_KEYS:
            try:
                return ast.literal_eval(entry.value)
            except (ValueError, SyntaxError):
                return entry.value.split(",")
    return None
