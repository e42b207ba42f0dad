"""Turning a PyTorch module into a network, weights included.

`tracing` runs the module and hears each call that touches the image. `layouts` follows reshapes,
`layers` and `arithmetic` turn calls into nodes, and `recording` names them after the module's own.
"""

from search_spaces.importing.normalization import with_input_normalization

__all__ = ["with_input_normalization"]
