"""Builds torchvision's classifiers, with or without their published weights."""

import sys
from contextlib import redirect_stdout
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch

from search_spaces.errors import InputError
from search_spaces.importing.models import Foreign
from search_spaces.user_code import needing_extra

# Without weights, these two would spend seconds on an initialisation that nothing here uses.
_SLOW_TO_INITIALISE = ("googlenet", "inception_v3")


def pending_download(name: str) -> str | None:
    """Returns the address of a model's weights, unless they are cached. No host is asked."""
    url: str = _weights(name).url
    file = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
    return None if file.is_file() else url


def torchvision_model(name: str, pretrained: bool) -> Foreign:
    """`name` may choose the weights, as in resnet50.IMAGENET1K_V1."""
    weights, architecture = _weights(name), name.partition(".")[0].lower()
    options = {"init_weights": False} if architecture in _SLOW_TO_INITIALISE else {}
    try:
        with torch.random.fork_rng(devices=[]), redirect_stdout(sys.stderr):
            torch.default_generator.manual_seed(0)
            module = _models().get_model(
                architecture, weights=weights if pretrained else None, progress=False, **options
            )
    except (OSError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot get torchvision:{name} from {weights.url} ({reason}); timm:NAME takes its "
            "weights from the Hugging Face hub instead"
        ) from None
    transform = weights.transforms()
    side = transform.crop_size[0]
    return Foreign(
        module.eval(),
        input=(3, side, side),
        trained=pretrained,
        mean=tuple(transform.mean),
        std=tuple(transform.std),
        credit=f"torchvision's {weights} (licence: see torchvision)" if pretrained else "",
        saw_imagenet=pretrained,
    )


def _weights(name: str) -> Any:
    models = _models()
    architecture, _, tag = name.partition(".")
    classifiers = models.list_models(module=models)
    if architecture.lower() not in classifiers:
        close = " or ".join(get_close_matches(architecture.lower(), classifiers))
        hint = f"; did you mean {close}?" if close else ""
        raise InputError(f"torchvision has no classifier {architecture!r}{hint}")
    published = models.get_model_weights(architecture).__members__
    if (tag := tag.upper() or "DEFAULT") not in published:
        raise InputError(f"{architecture} has no weights {tag}; it has {', '.join(published)}")
    return published[tag]


def _models() -> Any:
    with needing_extra("torchvision"):
        from torchvision import models
    return models
