"""The candidates within a budget: all of a small space, or a changing sample of a large one."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from math import inf, prod

import numpy as np
from numpy.random import Generator

from nas.samplers.front.encoding import UNUSED, Array
from search_spaces.errors import InputError

Key = tuple[int, ...]  # the position of each choice among its options

# These were chosen by hand, to bound the time of a proposal.
MAX_LISTED = 40_000
_FIRST_DRAWS = 64
_NEIGHBOURS = 80  # priced for each proposal, like the next
_DRAWS = 16
_MAX_KEPT = 1_500
_DESCENT_STEPS = 20  # for each decision


class Pool:
    def __init__(self, sizes: Sequence[int], price: Callable[[Key], float], budget: float) -> None:
        self._sizes, self._price, self.budget = np.array(sizes), price, budget
        self.is_listed = prod(sizes) <= MAX_LISTED
        self.keys: list[Key] = []
        self.positions: Array = np.empty((0, len(sizes)), np.int16)
        self.cost: Array = np.empty(0)
        self.usual_costs = self.cost  # of an even sample
        self._seen: set[Key] = set()

    def open(self, rng: Generator) -> None:
        if self.is_listed:
            self._add(product(*map(range, self._sizes)))
        else:
            self._add(self._draws(_FIRST_DRAWS, rng))
            if not self.keys:
                self._add([self._descended(rng)])
            # Where few draws fit, a walk from those that do finds the rest.
            for _ in range(4):
                if 0 < len(self.keys) < _FIRST_DRAWS:
                    self._add(self._neighbours(self.positions, _FIRST_DRAWS, rng))
        if not self.keys:
            raise InputError(f"found no choices that cost at most {self.budget:g}; raise it")
        self.usual_costs = self.cost

    def refresh(self, parents: Array, fixed: Key, rng: Generator) -> None:
        """Adds neighbours of the parents, and a few from anywhere. The oldest make room."""
        if self.is_listed:
            return
        self._add(self._neighbours(self.positions, _DRAWS, rng, changes=len(self._sizes) // 3))
        near = self._neighbours(parents if len(parents) else self.positions, _NEIGHBOURS, rng)
        self._add(map(tuple, np.where(np.equal(fixed, UNUSED), near, fixed).tolist()))
        self._seen.difference_update(self.keys[:-_MAX_KEPT])
        self.keys = self.keys[-_MAX_KEPT:]
        self.positions, self.cost = self.positions[-_MAX_KEPT:], self.cost[-_MAX_KEPT:]

    def _add(self, keys: Iterable[Key]) -> None:
        priced = {key: self._price(key) for key in dict.fromkeys(keys) if key not in self._seen}
        within = {key: cost for key, cost in priced.items() if -inf < cost <= self.budget}
        self._seen.update(within)
        self.keys += within
        added = np.array(list(within), np.int16).reshape(-1, len(self._sizes))
        self.positions = np.concatenate([self.positions, added])
        self.cost = np.append(self.cost, list(within.values()))

    def _draws(self, count: int, rng: Generator) -> list[Key]:
        return [*map(tuple, rng.integers(self._sizes, size=(count, len(self._sizes))).tolist())]

    def _neighbours(self, among: Array, count: int, rng: Generator, changes: int = 0) -> list[Key]:
        parents, partners = (among[rng.integers(len(among), size=count)] for _ in range(2))
        crossed = rng.random(parents.shape) < rng.choice([0, 0.3], (count, 1))
        children = np.where(crossed, partners, parents)
        for child in children:
            for at in rng.integers(len(child), size=changes + rng.integers(1, 4)):
                size = self._sizes[at]
                # Half of the moves are short, in case the options are amounts.
                reach = size if rng.random() < 0.5 else 2 + size // 8
                child[at] = (
                    child[at] + rng.choice([-1, 1]) * rng.integers(1, max(2, reach))
                ) % size
        return [*map(tuple, children.tolist())]

    def _descended(self, rng: Generator) -> Key:
        """Returns choices within the budget, if changes that lower the cost lead to any."""
        starts = [(0,) * len(self._sizes), *self._draws(8, rng)]
        least, best = min((np.nan_to_num(self._price(key), nan=inf), key) for key in starts)
        for _ in range(_DESCENT_STEPS * int(np.minimum(self._sizes, 8).sum())):
            if least <= self.budget:
                break
            at = int(rng.integers(len(best)))
            other = (*best[:at], int(rng.integers(self._sizes[at])), *best[at + 1 :])
            if (cost := self._price(other)) <= least:
                least, best = cost, other
        return best
