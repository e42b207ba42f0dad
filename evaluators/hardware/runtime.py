"""The former home of these names. Import them from `evaluators.runtimes.onnx_runtime`."""

from evaluators.runtimes.onnx_runtime import onnxruntime, open_session

__all__ = ["onnxruntime", "open_session"]
