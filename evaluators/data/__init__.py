"""Labelled images: listing, decoding and splitting them."""

import os

DEMO = "demo"  # the name of the embedded sample of Fashion-MNIST
DOWNLOADS = ("mnist", "fashion-mnist", "cifar10", "cifar100", "imagenette")


def named_set(source: object, folder: str | os.PathLike[str] = "") -> str | None:
    """The set that this names, if any. What is in the `folder` comes before a download."""
    if not isinstance(source, str) or (
        source != DEMO and os.path.exists(os.path.join(folder, source))
    ):
        return None
    if source == DEMO:
        return DEMO
    plain = source.lower().replace("-", "").replace("_", "")
    return next((name for name in DOWNLOADS if name.replace("-", "") == plain), None)
