"""The trainer on a user's data, for a search loop of their own."""

from collections.abc import Iterator, Sequence
from typing import Any

from evaluators.data.dataset import load_dataset
from evaluators.hardware.device import choose_device
from evaluators.training.checkpoint import Checkpoint
from evaluators.training.trainer import Job, train
from nas.api import entry_point
from nas.budgets.units import format_shape
from nas.options.declaration import parsed
from nas.workers.shared_arrays import from_arrays, to_arrays
from search_spaces.errors import InputError
from search_spaces.graph.costs import costs
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape


class Evaluator:
    """Trains networks on some data. It holds the images as arrays, which Ray shares uncopied."""

    @entry_point
    def __init__(self, data: Any, *, input: str | Shape | None = None, seed: int = 0) -> None:
        dataset = load_dataset(data, parsed("seed", seed), parsed("input", input))
        self.input, self.classes = dataset.task
        self._arrays, self._seed = to_arrays(dataset, None), seed

    def rungs(
        self, network: Network, epochs: Sequence[float], device: str = "auto"
    ) -> Iterator[dict[str, float]]:
        """Yields a result for each of the rising `epochs`. Each goes on from the one before."""
        if (network.input[0], network.classes) != (self.input[0], self.classes):
            raise InputError(
                f"the network is not for {self.classes} classes of {format_shape(self.input)} "
                "images; open its space with this evaluator's input and classes"
            )
        (data, _), plateaus = from_arrays(self._arrays), [Checkpoint({}, 0)]
        for length in epochs:
            images, start = max(1, round(length * len(data.train))), plateaus[-1]
            job = Job(network, images, seed=self._seed, start=start, on_plateau_end=plateaus.append)
            accuracy = train(job, data, choose_device(device)).validation.metrics["accuracy"]
            yield {"epochs": length, "val_accuracy": accuracy, **costs(network).counted()}
