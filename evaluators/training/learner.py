"""A network in training: its initial weights, its optimisers, one step, and its saved state."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evaluators.data.pixels import Pixels, resize
from evaluators.hardware.device import keep_freed_memory
from evaluators.model import State
from evaluators.tasks import CLASSIFY, Loss, Task
from evaluators.training import HINTS, TrainingError
from evaluators.training.adam import Adam
from evaluators.training.distillation import LABEL_WEIGHT, Distillation, Distiller
from evaluators.training.frozen_norms import freeze_norms
from evaluators.training.initialization import initialise, inner_layers, set_normalization
from evaluators.training.muon import Muon
from evaluators.training.placement import place
from evaluators.training.precision import Precision
from evaluators.training.weight_sharing import inherit
from search_spaces.backends.custom_layers import Join
from search_spaces.backends.module import NetworkModule
from search_spaces.graph import ops
from search_spaces.graph.network import Network

# The rates were tuned by hand, on validation images. No script fits them, but
# studies/trainer_race.py measures the recipe against an ordinary one.
KERNEL_ANGLE = 0.045  # Muon turns a kernel by about so many radians in a step.
CLASSIFIER_RATE = 0.005
OTHER_RATE = 0.01  # This is for norms, biases and gates.

# These four were chosen by hand.
_UNPOOLED_GAIN = 10  # Features that are standardised by pixel shrink when they are then pooled.
_HEAD_RECALIBRATION_BATCHES = 4
_EARLY_RATIO = 4  # A map is early if it is this many times as wide as the last.
_FEW_IMAGES = 20_000  # Fewer images cannot improve on the early layers of a pretrained network.

# This share of the median is the least variance that a feature is given in a new classifier. Where
# a tenth of them had fallen silent, that took a fine-tuned MobileNetV4 from 87.7% to 90.5%.
_MIN_VARIANCE = 0.2


class Tuning(NamedTuple):
    """How weights that come trained are fine-tuned."""

    rate: float  # This is a share of the rates above.
    freezes: bool = False  # If so, the general layers are frozen where images are few.
    keeps_statistics: bool = False  # If so, the batch norms' statistics are frozen.


# After a mild cut, the weights have little to unlearn. In a short training on CIFAR-10, 0.1
# recovered 1.8 points more than 0.35 did.
RECOVERY = Tuning(0.1)
# A higher rate, chosen by hand, suits a network of which much was cut or is new, and weights that
# were learned on other classes.
RESHAPING = Tuning(0.35)
TRANSFER = Tuning(0.35, freezes=True)
# An uncut backbone does better with ImageNet's statistics than with those of small batches. After
# two epochs of flowers, MobileNetV4 had 91.8% this way and 88.5% under TRANSFER. A rate of 0.08 did
# as well there, and 1.4 points worse on TrashNet.
FROM_IMAGENET = Tuning(0.15, freezes=True, keeps_statistics=True)


class Supervision(NamedTuple):
    """What a network learns from."""

    task: Task
    loss: Loss
    initial_bias: Tensor | None = None  # This is added to the bias of a new head.
    distillation: Distillation | None = None


PLAIN_CLASSIFICATION = Supervision(CLASSIFY, CLASSIFY.loss)


class Learner:
    """A network, its auxiliary heads and their optimisers.

    `inherited` holds trained weights to start from: the network's own, or a supernet's.
    """

    def __init__(
        self,
        network: Network,
        pixels: Pixels,
        device: torch.device,
        seed: int,
        inherited: Mapping[str, Tensor] | None = None,
        tuning: Tuning = RECOVERY,
        supervision: Supervision = PLAIN_CLASSIFICATION,
    ) -> None:
        keep_freed_memory()
        self.network = network
        self.body_rate = tuning.rate if inherited else 1.0
        self.task, self._loss, initial_bias, distillation = supervision
        self.distiller = (
            Distiller(distillation, network, self.task, device) if distillation else None
        )
        self.precision = Precision.of(device)
        classifier = network.nodes[network.classifier or 0].name
        keeps_classifier = f"{classifier}.weight" in (inherited or {})
        self.classifier_rate = CLASSIFIER_RATE * (tuning.rate if keeps_classifier else 1)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.module = NetworkModule(network)
            self.heads = [NetworkModule(auxiliary.head) for auxiliary in network.auxiliaries]
        parts = [self.module, *self.heads]
        self._forward = self.module.forward_with_features
        set_normalization(self.module, pixels)
        head = []
        for part in parts:
            initialise(part)
            head += prepare(part, device, whiten=not (keeps_classifier and part is self.module))
        inherit(self.module, inherited or {})
        if initial_bias is not None:
            _add_to_new_head(self.module, initial_bias)
        if tuning.freezes and len(pixels) < _FEW_IMAGES:
            self._freeze_general_layers()
        self._keeps_statistics = tuning.keeps_statistics
        if tuning.keeps_statistics:
            freeze_norms(self.module)

        self.parts = nn.ModuleList(parts)
        self.muon = _muon_for(parts)
        assigned = {*self.muon.kernels.values(), *head}
        self.head_adam = Adam(head)
        self.other_adam = Adam(
            [weight for weight in self.parts.parameters() if weight not in assigned]
        )

    @property
    def repeats_itself(self) -> bool:
        """Whether each step launches the same kernels, and none waits for a result."""
        drops_paths = any(isinstance(layer, Join) and layer.drop for layer in self.parts.modules())
        return not drops_paths and not (self.distiller and self.distiller.method == HINTS)

    def compile(self) -> None:
        """Compiles the forward pass. Without a working compiler, the steps stay as they are."""
        compiled = torch.compile(self.module.forward_with_features, dynamic=False)
        self._forward = torch._dynamo.config.patch(suppress_errors=True)(compiled)

    def _freeze_general_layers(self) -> None:
        """Early layers and depthwise kernels suit any images, and their gradients cost the most."""
        nodes = self.network.nodes
        sides = [max(node.shape[1:], default=1) for node in nodes]
        min_early_side = _EARLY_RATIO * min((side for side in sides if side > 1), default=1)
        early = max((at for at, side in enumerate(sides) if side >= min_early_side), default=0)
        for position, node in enumerate(nodes[1 : self.network.classifier], start=1):
            source = self.network.source_shape(node)
            is_depthwise = isinstance(node.op, ops.Conv) and node.op.is_depthwise(source)
            if node.op.params(source) and (position <= early or is_depthwise):
                self.module.get_submodule(node.name).requires_grad_(False)

    def backward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Finds the gradients. Returns the loss and the outputs."""
        auxiliaries = self.network.auxiliaries
        distiller = self.distiller
        taps = [auxiliary.source for auxiliary in auxiliaries]
        if distiller:
            taps += distiller.taps
        resized = resize(images, self.network.input[1:])
        *maps, outputs = self.precision.run(self._forward, resized, taps)
        loss = self._loss(outputs, labels)
        for auxiliary, head, features in zip(auxiliaries, self.heads, maps, strict=False):
            loss = loss + auxiliary.weight * self._loss(head(features), labels)
        if distiller:
            loss = LABEL_WEIGHT * loss + distiller.loss(images, maps[len(auxiliaries) :], outputs)
        self.precision.backward(loss)
        return loss.detach(), outputs.detach()

    def step(self, images: Tensor, labels: Tensor, rate: float | Tensor) -> Tensor:
        """Updates the weights at `rate` times the full learning rates, and returns the loss."""
        loss, _ = self.backward(images, labels)
        self.precision.unscale(self.parts.parameters())
        self.head_adam.step(self.classifier_rate * rate)
        self.other_adam.step(OTHER_RATE * self.body_rate * rate)
        self.muon.step(KERNEL_ANGLE * self.body_rate * rate)
        self.parts.zero_grad()
        return loss

    @torch.no_grad()
    def recalibrate_batch_norms(self, batches: Iterable[Tensor]) -> None:
        """Sets the batch norms' statistics to those of these images, with nothing dropped."""
        kinds = nn.BatchNorm1d | nn.BatchNorm2d
        norms = [n for n in self.module.modules() if isinstance(n, kinds) and n.training]
        self.module.eval()
        for norm in norms:
            norm.train()
        if self._keeps_statistics:  # Only the head's norms are left, and they need few images.
            batches = islice(batches, _HEAD_RECALIBRATION_BATCHES)
        for number, images in enumerate(batches, start=1):
            for norm in norms:
                norm.momentum = 1 / number
            self.module(resize(images, self.network.input[1:]))
        for layer in self.module.modules():
            if isinstance(layer, _WhitenedLinear):
                # A feature that was silent here would be magnified hugely where it is not.
                variance = layer.norm.get_buffer("running_var")
                variance.clamp_(min=_MIN_VARIANCE * variance.median())

    @torch.no_grad()
    def weights(self) -> State:
        """Returns the state dict of the plain network."""
        weights = self.module.state_dict()
        for name, layer in self.module.named_modules():
            if isinstance(layer, _WhitenedLinear):
                weights = {key: weights[key] for key in weights if not key.startswith(name + ".")}
                weights[f"{name}.weight"], weights[f"{name}.bias"] = layer.folded()
        return snapshot(weights)

    def _live_state(self) -> State:
        state = {f"module/{key}": value for key, value in self.parts.state_dict().items()}
        state |= {f"muon/{key}": value for key, value in self.muon.momentum.items()}
        moments = [*self.head_adam.state, *self.other_adam.state]
        return state | {f"adam/{index}": value for index, value in enumerate(moments)}

    def state(self) -> State:
        """Returns everything that the next step depends on."""
        return snapshot(self._live_state())

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Takes up a saved state, which must come from the same network and starting weights."""
        live = self._live_state()
        if _shapes(state) != _shapes(live):
            raise TrainingError(
                "its checkpoint does not match the network and the weights that it starts from; "
                "if files of the run were deleted or replaced, put them back or use another --out"
            )
        for key, value in live.items():
            value.copy_(state[key])


class _WhitenedLinear(nn.Module):
    """A classifier that learns from standardised features, and folds into a plain one after.

    Pooled activations are all positive and nearly equal, which conditions a linear layer badly.
    """

    def __init__(self, linear: nn.Linear | nn.Conv2d) -> None:
        super().__init__()
        kind = nn.BatchNorm1d if isinstance(linear, nn.Linear) else nn.BatchNorm2d
        self.norm = kind(linear.weight.shape[1], affine=False)
        self.linear = linear
        self.gain = 1 if isinstance(linear, nn.Linear) else _UNPOOLED_GAIN
        nn.init.zeros_(linear.weight)

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.linear(self.gain * self.norm(x))
        return outputs

    def folded(self) -> tuple[Tensor, Tensor]:
        mean, variance = self.norm.get_buffer("running_mean"), self.norm.get_buffer("running_var")
        weight = self.gain * self.linear.weight.flatten(1) / (variance + self.norm.eps).sqrt()
        bias = self.linear.get_parameter("bias") - weight @ mean
        return weight.view(self.linear.weight.shape), bias


def _muon_for(parts: list[NetworkModule]) -> Muon:
    kernels: State = {}
    depthwise = set()
    for number, part in enumerate(parts):
        for node in inner_layers(part.network):
            name = f"{number}.{node.name}"
            weight = part.get_parameter(f"{node.name}.weight")
            if weight.any():  # A kernel of zeros has no direction to turn, so Adam trains it.
                kernels[name] = weight
            if isinstance(node.op, ops.Conv) and node.op.groups > 1 and weight.shape[1] == 1:
                depthwise.add(name)
    return Muon(kernels, depthwise)


@torch.no_grad()
def _add_to_new_head(module: NetworkModule, bias: Tensor) -> None:
    """A head that comes trained is never whitened, so it is left as it is."""
    for layer in module.modules():
        if isinstance(layer, _WhitenedLinear):
            layer.linear.get_parameter("bias").add_(bias)


def prepare(module: NetworkModule, device: torch.device, whiten: bool = True) -> list[nn.Parameter]:
    """Puts a module in the form that trains best. Returns its classifier's weights."""
    _use_in_place_activations(module)
    weights = _classifier_weights(module, whiten)
    place(module, device)
    return weights


def _classifier_weights(module: NetworkModule, whiten: bool) -> list[nn.Parameter]:
    """Returns the classifier's weights. Only one with a bias and a 1×1 kernel can be whitened."""
    network = module.network
    if network.classifier is None:
        return []
    name, op, _, _ = network.nodes[network.classifier]
    layer = module.get_submodule(name)
    if whiten and op in (ops.Linear(network.classes), ops.Conv(network.classes, bias=True)):
        assert isinstance(layer, nn.Linear | nn.Conv2d)
        module.set_submodule(name, _WhitenedLinear(layer))
    return list(layer.parameters())


def _use_in_place_activations(module: NetworkModule) -> None:
    """Saves a tensor per layer, where the ReLU is the only reader of a batch norm."""
    nodes = module.network.nodes
    reads = [source for node in nodes for source in node.inputs]
    for node in nodes:
        if node.op == ops.Activation("relu") and reads.count(node.inputs[0]) == 1:
            in_place = isinstance(nodes[node.inputs[0]].op, ops.BatchNorm)
            module.set_submodule(node.name, nn.ReLU(inplace=in_place))


def _shapes(state: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {key: value.shape for key, value in state.items()}


def snapshot(state: Mapping[str, Tensor]) -> State:
    """Returns contiguous copies on the CPU, which later steps leave unchanged."""
    return {
        key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, value in state.items()
    }
