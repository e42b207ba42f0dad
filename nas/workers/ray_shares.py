"""Dividing a cluster's processors and GPUs among workers."""

from collections.abc import Mapping, Sequence
from math import ceil, inf
from typing import NamedTuple

Node = Mapping[str, float]  # This is a node's resources, such as {"CPU": 8, "GPU": 2}.


class Share(NamedTuple):
    cpus: int
    gpus: float

    def fitting(self, nodes: Sequence[Node]) -> int:
        """Returns the number of workers that the nodes have room for."""
        workers = 0
        for node in nodes:
            by_gpus = round(node.get("GPU", 0) / self.gpus) if self.gpus else inf
            workers += int(min(node.get("CPU", 0) // self.cpus, by_gpus))
        return workers

    def __str__(self) -> str:
        cpus = "1 CPU" if self.cpus == 1 else f"{self.cpus} CPUs"
        return f"{cpus} and {self.gpus:.2g} GPU" if self.gpus else cpus


def divide(nodes: Sequence[Node], workers: int | None, device: str) -> Share:
    """Returns the largest share that fits `workers` times, or by default one GPU or one CPU."""
    gpus = sum(node.get("GPU", 0) for node in nodes)
    if device == "cuda" or (gpus and device == "auto"):
        # Ray counts in ten-thousandths, so a third is rounded down.
        return Share(1, 10_000 // ceil((workers or 1) / gpus) / 10_000 if gpus else 1)
    for cpus in range(int(max(node.get("CPU", 0) for node in nodes)), 1, -1):
        if workers and Share(cpus, 0).fitting(nodes) >= workers:
            return Share(cpus, 0)
    return Share(1, 0)
