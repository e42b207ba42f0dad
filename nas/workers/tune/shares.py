"""Dividing a cluster's processors and GPUs among workers."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

Node = Mapping[str, float]  # its resources


class Share(NamedTuple):
    cpus: int
    gpus: float

    def fitting(self, nodes: Sequence[Node]) -> int:
        """The workers that the nodes have room for."""
        return sum(
            min(int(node.get("CPU", 0)) // self.cpus, round(node.get("GPU", 0) / self.gpus))
            if self.gpus
            else int(node.get("CPU", 0)) // self.cpus
            for node in nodes
        )

    def __str__(self) -> str:
        gpus = f" and {self.gpus:.2g} GPU" if self.gpus else ""
        return f"{self.cpus} CPU{'s' * (self.cpus > 1)}{gpus}"


def divide(nodes: Sequence[Node], workers: int | None, device: str) -> Share:
    """One worker for each GPU, or else each CPU. Another number gets the largest equal shares."""
    gpus = sum(node.get("GPU", 0) for node in nodes)
    if device == "cuda" or (gpus and device == "auto"):
        # Ray counts in ten-thousandths, so a third is rounded down.
        return Share(1, 10_000 // ceil((workers or 1) / gpus) / 10_000 if gpus else 1)
    sizes = range(int(max(node.get("CPU", 0) for node in nodes)), 1, -1)
    shares = (Share(size, 0) for size in sizes)
    return next((one for one in shares if workers and one.fitting(nodes) >= workers), Share(1, 0))
