"""The one place that imports ONNX Runtime."""

import os
from typing import Any

import onnx


def open_session(model: onnx.ModelProto) -> Any:
    """A one-thread CPU session."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; otherwise it phones home
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
