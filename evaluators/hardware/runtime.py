"""The one place that imports ONNX Runtime."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import onnx

_ERRORS_ONLY = 3


def onnxruntime(submodule: str = "") -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; otherwise it phones home
    return import_module(f"onnxruntime.{submodule}".rstrip("."))


def open_session(
    model: "onnx.ModelProto | bytes", threads: int = 1, trace: Path | None = None
) -> Any:
    """On the CPU. With `trace`, it times each kernel, for a file whose name starts so."""
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = _ERRORS_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_profiling, options.profile_file_prefix = bool(trace), str(trace)
    content = model if isinstance(model, bytes) else model.SerializeToString()
    return onnxruntime().InferenceSession(content, options, providers=["CPUExecutionProvider"])
