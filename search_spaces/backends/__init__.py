"""Converts a network to a PyTorch module, to PyTorch source and to ONNX."""
