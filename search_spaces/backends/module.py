"""Runs a network in PyTorch, for training and measuring.

Its weights have the same names as in the exported source, from which the module that users get is
built.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from search_spaces.backends.torch_layers import Layer, is_thin_and_strided, torch_form
from search_spaces.graph.network import Network


class NetworkModule(nn.Module):
    """Runs the graph node by node. Layers sit at their nodes' names, and may be replaced."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        last_reader = network.last_readers()
        self._steps: list[tuple[Callable[..., Tensor], tuple[int, ...], list[int]]] = []
        for position, node in enumerate(network.nodes[1:], start=1):
            form = torch_form(network, node)
            run = self._attach(node.name, form) if isinstance(form, Layer) else form.function
            finished = [source for source in set(node.inputs) if last_reader[source] == position]
            self._steps.append((run, node.inputs, finished))

    def _attach(self, name: str, layer: Layer) -> "_Slot":
        *scopes, role = name.split(".")
        parent: nn.Module = self
        for scope in scopes:
            if scope not in parent._modules:
                parent.add_module(scope, nn.Module())
            parent = getattr(parent, scope)
        parent.add_module(role, layer.kind(**layer.arguments))
        return _Slot(parent, role)

    def channels_last(self) -> "NetworkModule":
        """Puts the kernels in the memory order that trains fastest."""
        for parameter in self.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        for node in self.network.nodes[1:]:
            if is_thin_and_strided(node.op, self.network.source_shape(node)):
                layer = self.get_submodule(node.name)
                if type(layer) is nn.Conv2d:
                    layer.__class__ = _SamplingConv
        return self

    def use_batch_statistics(self) -> "NetworkModule":
        """Puts batch norms in training mode and all else in eval mode, so nothing is dropped."""
        for layer in self.modules():
            layer.training = isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)
        return self

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_with_features(x, ())[-1]

    def forward_with_features(self, x: Tensor, positions: Sequence[int]) -> list[Tensor]:
        """Returns the values of the nodes at `positions`, and then the logits."""
        values = {0: x}
        for position, (run, inputs, finished) in enumerate(self._steps, start=1):
            x = values[position] = run(*[values[source] for source in inputs])
            for source in finished:
                if source not in positions:
                    del values[source]
        return [*(values[position] for position in positions), x]


class _SamplingConv(nn.Conv2d):
    """Runs a strided 1×1 convolution by subsampling first, and so stays in channels-last order.

    In that order, and with fewer input channels than a register holds, oneDNN's strided kernel
    writes past its buffer while it finds the weights' gradient (torch 2.14).
    """

    def forward(self, input: Tensor) -> Tensor:
        sampled = input[:, :, :: self.stride[0], :: self.stride[1]]
        return nn.functional.conv2d(sampled, self.weight, self.bias, groups=self.groups)


class _Slot:
    """Calls whichever layer a scope holds now, so that replacing one takes effect."""

    def __init__(self, parent: nn.Module, role: str) -> None:
        self.parent, self.role = parent, role

    def __call__(self, *inputs: Tensor) -> Tensor:
        result: Tensor = getattr(self.parent, self.role)(*inputs)
        return result
