"""The former name of `Runtime.layer_times`."""

from evaluators.runtimes.onnx_runtime import OnnxRuntime

measured_shares = OnnxRuntime().layer_times
