"""Turns a PyTorch module into a network, weights included.

`tracing` runs the module and intercepts each call that touches the image. `layouts` follows
reshapes, `layers` and `arithmetic` turn calls into nodes, and `recording` names the nodes after the
submodules. `models` checks the result against the original.
"""

from search_spaces.importing.normalization import with_input_normalization

__all__ = ["with_input_normalization"]
