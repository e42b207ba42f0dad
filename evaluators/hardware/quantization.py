"""The former home of this name. Import it from `evaluators.runtimes.onnx_quantization`."""

from evaluators.runtimes.onnx_quantization import quantized

__all__ = ["quantized"]
