"""Imports the user's own module or one of timm's, and checks the result against the original."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlparse

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from search_spaces.backends.module import NetworkModule
from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.importing.checkpoints import CLASS_NAME_KEYS, load_checkpoint
from search_spaces.importing.normalization import (
    with_input_normalization,
    with_merged_normalization,
)
from search_spaces.importing.outputs import named_outputs
from search_spaces.importing.plain_inference import PlainInference
from search_spaces.importing.tracing import trace
from search_spaces.user_code import blamed, needing_extra

# An import may differ from its original by this share of the largest logit. It was chosen by hand,
# to allow for rounding in float32.
_TOLERANCE = 1e-3
USUAL_SIDE = 224  # Most published classifiers take images of this size.
# Weights that were published without a classifier get an untrained one, which training replaces.
_BACKBONE_CLASSES = 1000
# timm's tags name ImageNet and its supersets as in1k, in12k, in21k and so on. The other tags here
# are self-supervised methods and data sets that include ImageNet's images.
_IMAGENET_TAGS = re.compile(r"inw?\d+k|mae|dino|lvd\d+m|m38m|bamboo|florence")


class Foreign(NamedTuple):
    """Holds a PyTorch module, and what is known of its weights and of the images that it takes."""

    module: nn.Module
    input: Shape
    trained: bool
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    credit: str = ""  # It names the source and licence of the weights.
    saw_imagenet: bool = False  # Its weights are known to have been trained on ImageNet's images.
    classes: tuple[str, ...] | None = None  # These name its outputs, in order.
    output: str | None = None  # This names the logits, if the module returns more than them.
    has_merged_norms: bool = False  # An exporter merged them into the convolutions.
    is_fixed_size: bool = False  # Its own code may fail on any other input.
    starts_normalized: bool = False  # A shift and a scale of its input are constants, not weights.

    def with_checkpoint(self, path: Path, key: str | None = None) -> "Foreign":
        """Loads the file's weights into the module."""
        names = load_checkpoint(self.module, path, key)
        return self._replace(
            input=(input_channels(self.module), *self.input[1:]),
            trained=True,
            classes=class_names(names, _output_count(self.module)) or self.classes,
        )

    def imported(self, shape: Shape | None = None) -> NetworkModule:
        """Returns the imported module in eval mode. It standardises images in [0, 1] itself."""
        ours = checked_copy(self.module, shape or self.input, self.output, self.starts_normalized)
        _, weights = with_input_normalization(ours.network, ours.state_dict(), self.mean, self.std)
        ours.load_state_dict(weights)
        return ours


def checked_copy(
    module: nn.Module, shape: Shape, output: str | None = None, starts_normalized: bool = False
) -> NetworkModule:
    """Imports a module, and refuses it unless the copy gives its outputs on new images."""
    with torch.random.fork_rng(devices=[]), torch.no_grad(), _in_eval_mode(module):
        torch.default_generator.manual_seed(0)  # Lazy layers draw their weights on the first call.
        network, weights, output = trace(module, shape, output)
        if starts_normalized:
            network, weights = with_merged_normalization(network, weights)
        ours = _module(network, weights)
        # A network can blow up rounding errors on images unlike its own, so either kind will do.
        noise, (tint, contrast) = torch.randn(2, *shape), torch.rand(2, 2, shape[0], 1, 1)
        probes = (noise, torch.lerp(tint, noise.sigmoid(), contrast))
        is_equal = any(_gives_same_outputs(ours, module, output, images) for images in probes)
    if not is_equal:
        raise InputError(
            "cannot import the model: its traced graph gives other outputs. It may draw random "
            "numbers in eval mode, mix the images of a batch, or overflow"
        )
    return ours


def _gives_same_outputs(ours: nn.Module, module: nn.Module, output: str, images: Tensor) -> bool:
    actual = ours(images)
    with blamed("the model"), PlainInference():
        expected = named_outputs(module(images))[output]
    if expected.numel() != actual.numel():
        return False
    error = (actual.flatten() - expected.flatten()).abs().max()  # A lone logit may be squeezed.
    return bool(error <= _TOLERANCE * expected.abs().max())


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
    module.load_state_dict(weights, strict=False)  # A norm without weights keeps neutral ones.
    return module


def own_model(load: Callable[[], Any], name: str) -> Foreign:
    """Wraps the user's model. `load` returns a module, or a function or class that makes one."""
    model = _seeded(load, name, seed=0)
    is_factory = callable(model) and not isinstance(model, nn.Module)
    module = _seeded(model, name, seed=0) if is_factory else model
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} must be a torch module or make one, not {type(module).__name__}")
    trained = _is_trained(module, _seeded(model, name, seed=1) if is_factory else module)
    module = _unwrapped(module)
    network = getattr(module, "network", None)  # `run.module()` knows its own input size.
    sides = network.input[1:] if isinstance(network, Network) else (USUAL_SIDE, USUAL_SIDE)
    names = next((getattr(module, key) for key in CLASS_NAME_KEYS if hasattr(module, key)), None)
    return Foreign(
        module,
        (input_channels(module), *sides),
        trained,
        classes=class_names(names, _output_count(module)),
        starts_normalized=hasattr(module, "feature_maps"),  # as runs' and exports' modules have
    )


def class_names(stated: Any, outputs: int | None) -> tuple[str, ...] | None:
    """Reads a list of names, or a table of names and indices, if there is one for each output."""
    if isinstance(stated, Mapping):
        is_by_index = all(isinstance(key, int) for key in stated)
        by_index = stated if is_by_index else {index: name for name, index in stated.items()}
        stated = [by_index.get(index) for index in range(len(by_index))]
    if not isinstance(stated, list | tuple) or not all(isinstance(name, str) for name in stated):
        return None
    return tuple(stated) if len(stated) == outputs else None


def _output_count(module: nn.Module) -> int | None:
    kernels = [weight for weight in module.parameters() if not is_lazy(weight) and weight.ndim > 1]
    return len(kernels[-1]) if kernels else None


def _unwrapped(module: nn.Module) -> nn.Module:
    """Returns the plain module inside `torch.compile` and data parallelism."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return _unwrapped(module.get_submodule("_orig_mod")) if hasattr(module, "_orig_mod") else module


def _seeded(make: Callable[[], Any], name: str, seed: int) -> Any:
    with torch.random.fork_rng(devices=[]), blamed(name):
        torch.default_generator.manual_seed(seed)
        return make()


def _is_trained(module: nn.Module, reseeded: nn.Module) -> bool:
    """Returns False if its kernels depend on the seed, or its batch norms have never seen data."""
    kernels = [
        torch.equal(layer.weight, other.weight)
        for layer, other in zip(module.modules(), reseeded.modules(), strict=False)
        if isinstance(layer, nn.Conv2d) and isinstance(other, nn.Conv2d) and layer.in_channels
    ]
    variances = [value for key, value in module.named_buffers() if key.endswith("running_var")]
    unused = bool(variances) and all(bool((variance == 1).all()) for variance in variances)
    return 2 * sum(kernels) >= len(kernels) and not unused


def input_channels(module: nn.Module) -> int:
    first = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is None or is_lazy(first.weight):
        return 3
    return 1 if first.weight.shape[1] * first.groups == 1 else 3


def downloaded(name: str) -> str | None:
    """Returns the file of a timm model's weights if timm has cached it. No host is asked."""
    config = _pretrained_config(name)
    if config is None:
        return None
    if not config.hf_hub_id:  # A few old models come from a URL, into PyTorch's own cache.
        file = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(config.url or "").path).name)
        return str(file) if file.is_file() else None
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = config.hf_hub_id.partition("@")
    stored = config.hf_hub_filename or "pytorch_model.bin"
    # As in timm, a safetensors copy of the file comes first.
    safe = Path(stored.replace("pytorch_model", "model")).with_suffix(".safetensors").as_posix()
    for filename in (safe, stored):
        cached = try_to_load_from_cache(repository, filename, revision=revision or None)
        if isinstance(cached, str):
            return cached
    return None


def timm_model(name: str, pretrained: bool) -> Foreign:
    """Builds one of timm's models. With `pretrained`, timm downloads its weights, once."""
    timm = _import_timm()
    if not timm.is_model(name):
        similar = timm.list_models(f"*{name.partition('.')[0][:8]}*")[:6]
        hint = f"; it has {', '.join(similar)}…" if similar else ""
        raise InputError(f"timm has no model {name!r}{hint}")
    try:
        module = _create_timm_model(name, pretrained)
    except Exception as error:
        remedy = "; its weights come from the Hugging Face hub" if pretrained else ""
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot get timm:{name} ({type(error).__name__}: {reason}){remedy}"
        ) from None
    config: Any = module.pretrained_cfg
    return Foreign(
        module,
        input=tuple(config["input_size"]),
        trained=pretrained,
        mean=config["mean"],
        std=config["std"],
        credit=f"{config.get('hf_hub_id') or name} (licence: {licence_of(name)})"
        if pretrained
        else "",
        saw_imagenet=pretrained and saw_imagenet(name),
    )


def check_hub(name: str) -> None:
    """Asks once whether the hub serves this model, where a download would retry for a minute."""
    repository = _pretrained_config(name).hf_hub_id
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(repository, "model.safetensors"))
    except Exception as error:  # Its errors differ between versions, and share no other base.
        raise InputError(f"Hugging Face cannot be reached ({type(error).__name__})") from None


def licence_of(name: str) -> str:
    return getattr(_pretrained_config(name), "license", None) or "not stated"


def saw_imagenet(name: str) -> bool:
    """Returns whether a timm model's weights were trained on ImageNet's images, labelled or not."""
    config = _pretrained_config(name)
    return config is not None and _IMAGENET_TAGS.search(config.tag or "") is not None


def _create_timm_model(name: str, pretrained: bool) -> nn.Module:
    options: dict[str, Any] = {}
    if pretrained and (file := downloaded(name)):
        # `custom_load` describes the publisher's own file, and not the hub's copy of it.
        options["pretrained_cfg_overlay"] = {"file": file, "custom_load": False}
    if getattr(_pretrained_config(name), "num_classes", None) == 0:
        options["num_classes"] = _BACKBONE_CLASSES
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        module: nn.Module = _import_timm().create_model(name, pretrained, **options)
    return module.eval()


def _pretrained_config(name: str) -> Any:
    """Returns timm's description of a model's weights, or None if it has no such weights."""
    try:
        return _import_timm().get_pretrained_cfg(name)
    except RuntimeError:  # The architecture exists, but the tag after the dot does not.
        return None


def _import_timm() -> Any:
    # The hub's library reads this variable once, when timm first imports it.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with needing_extra("timm"):
        import timm
        from huggingface_hub import constants
    if os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1":  # The user's program may have imported it.
        constants.HF_HUB_DISABLE_TELEMETRY = True
    return timm
