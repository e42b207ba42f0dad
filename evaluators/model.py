"""A network together with its weights. PyTorch is imported only by the methods that need it."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.graph.rewriting import retargeted
from search_spaces.graph.serialization import from_json, to_json

if TYPE_CHECKING:
    from torch import Tensor

    from search_spaces.backends.module import NetworkModule

State = dict[str, "Tensor"]


class Model(NamedTuple):
    network: Network
    weights: State  # empty for an untrained network

    def module(self) -> "NetworkModule":
        """Returns a module in eval mode, with copies of the weights."""
        from evaluators.training.inference import trained_module

        return trained_module(self.network, self.weights)

    def with_classes(self, classes: int | None) -> "Model":
        """Resizes the classifier. With another number of classes, it loses its weights."""
        if classes in (None, self.network.classes):
            return self
        return Model(retargeted(self.network, None, classes), self.weights).without_classifier()

    def without_classifier(self) -> "Model":
        """Keeps the network, and drops the weights of its classifier."""
        nodes = self.network.nodes
        head = tuple(f"{node.name}." for node in nodes[self.network.classifier or len(nodes) :])
        kept = {key: value for key, value in self.weights.items() if not key.startswith(head)}
        return Model(self.network, kept)

    def to_bytes(self) -> bytes:
        from safetensors.torch import save

        weights = {name: value.contiguous() for name, value in self.weights.items()}
        return save(weights, {"network": to_json(self.network)})

    @classmethod
    def read(cls, path: Path) -> "Model":
        from safetensors import safe_open

        weights = read_weights(path)
        with safe_open(path, "pt") as file:
            if "network" not in (file.metadata() or {}):
                raise _damaged(path)
            return cls(from_json(file.metadata()["network"]), weights)


def read_weights(path: Path) -> State:
    """Reads a safetensors file into memory, so that the file can then be replaced."""
    from safetensors import SafetensorError
    from safetensors.torch import load

    try:
        return load(path.read_bytes())
    except (FileNotFoundError, SafetensorError):
        raise _damaged(path) from None


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is missing or damaged; copy the whole folder again")


def weights_digest(models: Iterable[Model]) -> str:
    digest = hashlib.sha256()
    for model in models:
        digest.update(model.network.fingerprint.encode())
        for _, weight in sorted(model.weights.items()):
            digest.update(weight.contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def layer_of(key: str) -> str:
    """Returns the name of the node that a weight belongs to."""
    return key.rpartition(".")[0]
