"""Importing a module, checked against the original: the user's own, or one of timm's."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from search_spaces.backends.module import NetworkModule
from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.importing.tracing import logits_of, trace
from search_spaces.user_code import blamed, needing_extra

_TOLERANCE = 1e-3  # of the largest logit
_USUAL_SIDE = 224


class Foreign(NamedTuple):
    """A module, and what is known of the images that it takes."""

    module: nn.Module
    input: Shape
    trained: bool
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    credit: str = ""  # for its weights

    def imported(self, shape: Shape | None = None) -> NetworkModule:
        """In eval mode. It takes images in [0, 1], and standardises them itself."""
        ours = checked_copy(self.module, shape or self.input)
        layer = ours.get_submodule(ours.network.nodes[1].name)
        for role, values in (("mean", self.mean), ("std", self.std)):
            layer.get_buffer(role).copy_(torch.tensor(values).view(-1, 1, 1))
        return ours


def checked_copy(module: nn.Module, shape: Shape) -> NetworkModule:
    """Refuses a module unless the copy gives its outputs, on other images than the traced one."""
    with torch.random.fork_rng(devices=[]), torch.no_grad(), _in_eval_mode(module):
        torch.default_generator.manual_seed(0)  # for lazy layers
        ours = _module(*trace(module, shape))
        images = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
        found = ours(images)
        with blamed("the model"):
            expected = logits_of(module(images))
    allowed = _TOLERANCE * float(expected.abs().max())
    if found.shape != expected.shape or not float((found - expected).abs().max()) <= allowed:
        raise InputError(
            "cannot import the model: its traced graph gives other outputs. It may draw random "
            "numbers in eval mode, mix the images of a batch, or overflow"
        )
    return ours


@contextmanager
def _in_eval_mode(module: nn.Module) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


def _module(network: Network, weights: Mapping[str, Tensor]) -> NetworkModule:
    module = NetworkModule(network).eval()
    module.load_state_dict(weights, strict=False)  # a norm without weights keeps its neutral ones
    return module


def own_model(load: Callable[[], Any], name: str) -> Foreign:
    """`load` gives a module, or something that makes one when called."""
    model = _seeded(load, name, seed=0)
    is_factory = callable(model) and not isinstance(model, nn.Module)
    module = _seeded(model, name, seed=0) if is_factory else model
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} must be a torch module or make one, not {type(module).__name__}")
    trained = _is_trained(module, _seeded(model, name, seed=1) if is_factory else module)
    if any((one.device.type, one.dtype) != ("cpu", torch.float32) for one in module.parameters()):
        module = copy.deepcopy(module).cpu().float()
    return Foreign(module, (input_channels(module), _USUAL_SIDE, _USUAL_SIDE), trained)


def _seeded(make: Callable[[], Any], name: str, seed: int) -> Any:
    with torch.random.fork_rng(devices=[]), blamed(name):
        torch.default_generator.manual_seed(seed)
        return make()


def _is_trained(module: nn.Module, reseeded: nn.Module) -> bool:
    """Not if its kernels depend on the seed, or its batch norms have never seen data."""
    kernels = [
        torch.equal(one.weight, other.weight)
        for one, other in zip(module.modules(), reseeded.modules(), strict=False)
        if isinstance(one, nn.Conv2d) and isinstance(other, nn.Conv2d) and one.in_channels
    ]
    variances = [value for key, value in module.named_buffers() if key.endswith("running_var")]
    unused = bool(variances) and all(bool((variance == 1).all()) for variance in variances)
    return 2 * sum(kernels) >= len(kernels) and not unused


def input_channels(module: nn.Module) -> int:
    first = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
    return 1 if first and first.in_channels == 1 else 3


def downloaded(name: str) -> str | None:
    """The file of a timm model's weights, if it is here. No host is asked."""
    with needing_extra("timm"):
        import timm
        from huggingface_hub import try_to_load_from_cache
    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    file = repository and try_to_load_from_cache(repository, "model.safetensors")
    return file if isinstance(file, str) else None


def timm_model(name: str, pretrained: bool) -> Foreign:
    """With `pretrained`, timm downloads the weights from the Hugging Face hub, once."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with needing_extra("timm"):
        import timm
    if not timm.is_model(name):
        close = timm.list_models(f"*{name.partition('.')[0][:8]}*")[:6]
        raise InputError(
            f"timm has no model {name!r}" + (f"; it has {', '.join(close)}…" if close else "")
        )
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            local = {"file": file} if pretrained and (file := downloaded(name)) else None
            module = timm.create_model(name, pretrained, pretrained_cfg_overlay=local).eval()
    except Exception as error:
        remedy = "; its weights come from the Hugging Face hub" if pretrained else ""
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot get timm:{name} ({type(error).__name__}: {reason}){remedy}"
        ) from None
    facts: Any = module.pretrained_cfg
    licence = facts.get("license") or "not stated"
    credit = f"{facts.get('hf_hub_id') or name} (licence: {licence})" if pretrained else ""
    return Foreign(
        module, tuple(facts["input_size"]), pretrained, facts["mean"], facts["std"], credit
    )
