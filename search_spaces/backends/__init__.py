"""Conversions of a network to a PyTorch module, PyTorch source and ONNX."""
