"""A network together with its weights."""

from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from evaluators.training.inference import trained_module
from search_spaces.backends.module import NetworkModule
from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.graph.serialization import from_json, to_json

State = dict[str, Tensor]


class Model(NamedTuple):
    network: Network
    weights: State

    def module(self) -> NetworkModule:
        """Returns a module in eval mode, with copies of the weights."""
        return trained_module(self.network, self.weights)

    def to_bytes(self) -> bytes:
        weights = {name: value.contiguous() for name, value in self.weights.items()}
        return save(weights, {"network": to_json(self.network)})

    @classmethod
    def read(cls, path: Path) -> "Model":
        try:
            with safe_open(path, "pt") as file:
                names = file.keys()
                weights = {name: file.get_tensor(name).clone() for name in names}
                network = file.metadata()["network"]
        except (FileNotFoundError, SafetensorError, KeyError, TypeError) as error:
            raise InputError(
                f"the weights in {path} are missing or damaged; "
                "put the file back, or start again with another --out"
            ) from error
        return cls(from_json(network), weights)


def layer_of(key: str) -> str:
    """Returns the name of the node that a weight belongs to."""
    return key.rpartition(".")[0]
