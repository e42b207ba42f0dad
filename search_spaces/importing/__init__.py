"""Turns a PyTorch module into a network, weights included.

`tracing` runs the module and intercepts each call that touches the image. `layouts` follows
reshapes, `layers` and `arithmetic` turn calls into nodes, and `recording` names the nodes after the
submodules. `outputs` finds the logits, and `models` checks the result against the original.
`onnx_files` makes a module of an ONNX file, and `checkpoints` gives a module its weights.
"""

from search_spaces.importing.normalization import with_input_normalization

__all__ = ["with_input_normalization"]
