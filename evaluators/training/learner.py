"""A network in training: its initial weights, its optimisers, one step, and its saved state."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evaluators.hardware.device import keep_freed_memory
from evaluators.training.muon import Muon, fix_norm
from search_spaces.backends.module import NetworkModule, Normalize
from search_spaces.graph import ops
from search_spaces.graph.network import Network

KERNEL_ANGLE = 0.045
CLASSIFIER_RATE = 0.005
OTHER_RATE = 0.01  # norms, biases and gates
LABEL_SMOOTHING = 0.1
_IDENTITY_TAP = 0.9
_STATISTICS_SAMPLE = 1 << 22  # pixels

State = dict[str, Tensor]


class Learner:
    def __init__(self, network: Network, pixels: Tensor, device: torch.device, seed: int) -> None:
        keep_freed_memory()
        self.network = network
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.module = NetworkModule(network)
        _set_normalization(self.module, pixels)
        _use_in_place_activations(self.module)
        normed = _normed_convolutions(self.module)
        self.classifier = _whiten_classifier(self.module)
        self.module.channels_last().to(device)

        depthwise = {name for name, conv in normed.items() if conv.groups == conv.in_channels > 1}
        self.muon = Muon({name: conv.weight for name, conv in normed.items()}, depthwise)
        head = list(self.classifier.parameters()) if self.classifier else []
        taken = {*self.muon.kernels.values(), *head}
        others = [weight for weight in self.module.parameters() if weight not in taken]
        self.adam = torch.optim.Adam(
            [{"params": head}, {"params": others}], betas=(0.85, 0.98), fused=True
        )

    def step(self, images: Tensor, labels: Tensor, rate: float) -> Tensor:
        """One update at `rate` times the full learning rates. Returns the loss."""
        loss = F.cross_entropy(self.module(images), labels, label_smoothing=LABEL_SMOOTHING)
        torch.autograd.backward(loss)
        for group, full in zip(self.adam.param_groups, (CLASSIFIER_RATE, OTHER_RATE), strict=True):
            group["lr"] = full * rate
        self.adam.step()
        self.muon.step(KERNEL_ANGLE * rate)
        self.module.zero_grad()
        return loss.detach()

    @torch.no_grad()
    def weights(self) -> State:
        """The state dict of the plain network."""
        weights = self.module.state_dict()
        if self.classifier:
            name = self.network.nodes[-1].name
            weights = {
                key: value for key, value in weights.items() if not key.startswith(name + ".")
            }
            weights[f"{name}.weight"], weights[f"{name}.bias"] = self.classifier.folded()
        return _snapshot(weights)

    def state(self) -> State:
        """Everything that the next step depends on."""
        state = {f"module/{key}": value for key, value in self.module.state_dict().items()}
        state |= {f"muon/{key}": value for key, value in self.muon.momentum.items()}
        for index, moments in self.adam.state_dict()["state"].items():
            state |= {f"adam/{index}/{key}": value for key, value in moments.items()}
        return _snapshot(state)

    def restore(self, state: Mapping[str, Tensor]) -> None:
        def section(prefix: str) -> State:
            keys = [key for key in state if key.startswith(prefix)]
            return {key.removeprefix(prefix): state[key] for key in keys}

        self.module.load_state_dict(section("module/"))
        for name, value in section("muon/").items():
            self.muon.momentum[name].copy_(value)
        weights = [weight for group in self.adam.param_groups for weight in group["params"]]
        for key, value in section("adam/").items():
            index, moment = key.split("/")
            weight = weights[int(index)]
            # The fused step pairs elements by address, so moments need their weight's layout.
            like = torch.empty_like(weight) if value.ndim else weight.new_empty(())
            self.adam.state[weight][moment] = like.copy_(value)


class _WhitenedLinear(nn.Module):
    """A classifier that learns from standardised features, and folds into a plain one after.

    Pooled activations are all positive and nearly equal, which conditions a linear layer badly.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(linear.in_features, affine=False)
        self.linear = linear
        nn.init.zeros_(linear.weight)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.linear(self.norm(x))
        return logits

    def folded(self) -> tuple[Tensor, Tensor]:
        mean, variance = self.norm.get_buffer("running_mean"), self.norm.get_buffer("running_var")
        weight = self.linear.weight / (variance + self.norm.eps).sqrt()
        return weight, self.linear.bias - weight @ mean


def _whiten_classifier(module: NetworkModule) -> _WhitenedLinear | None:
    last = module.network.nodes[-1]
    layer = module.get_submodule(last.name) if isinstance(last.op, ops.Linear) else None
    if not isinstance(layer, nn.Linear) or layer.bias is None:
        return None
    module.set_submodule(last.name, whitened := _WhitenedLinear(layer))
    return whitened


@torch.no_grad()
def _normed_convolutions(module: NetworkModule) -> dict[str, nn.Conv2d]:
    """Finds and initialises the convolutions that feed a batch norm."""
    nodes = module.network.nodes
    branch_ends = {node.inputs[0] for node in nodes if isinstance(node.op, ops.Add)}
    branch_ends |= {
        nodes[at].inputs[0] for at in branch_ends if isinstance(nodes[at].op, ops.Activation)
    }
    found: dict[str, nn.Conv2d] = {}
    for position, node in enumerate(nodes):
        source = nodes[node.inputs[0]] if isinstance(node.op, ops.BatchNorm) else None
        if source is None or not isinstance(source.op, ops.Conv):
            continue
        conv = module.get_submodule(source.name)
        assert isinstance(conv, nn.Conv2d)
        # Spatial kernels start close to passing their input on, unless a shortcut already does.
        if found and source.op.kernel != (1, 1) and position not in branch_ends:
            identity = nn.init.dirac_(torch.empty_like(conv.weight), conv.groups)
            conv.weight.add_(identity, alpha=_IDENTITY_TAP)
        fix_norm(conv.weight)
        found[source.name] = conv
    return found


def _set_normalization(module: NetworkModule, pixels: Tensor) -> None:
    sample = pixels[:: max(1, pixels.numel() // _STATISTICS_SAMPLE)] / 255
    for layer in module.modules():
        if isinstance(layer, Normalize):
            layer.mean[:, 0, 0] = sample.mean((0, 2, 3))
            layer.std[:, 0, 0] = sample.std((0, 2, 3)).clamp(min=1 / 255)


def _use_in_place_activations(module: NetworkModule) -> None:
    """Saves a tensor per layer, where the ReLU is the only reader of a batch norm."""
    nodes = module.network.nodes
    reads = [source for node in nodes for source in node.inputs]
    for node in nodes:
        if node.op == ops.Activation("relu") and reads.count(node.inputs[0]) == 1:
            in_place = isinstance(nodes[node.inputs[0]].op, ops.BatchNorm)
            module.set_submodule(node.name, nn.ReLU(inplace=in_place))


def _snapshot(state: Mapping[str, Tensor]) -> State:
    return {
        key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, value in state.items()
    }
