"""Sharing a cut among the layers, as NetAdapt does (Yang et al., 2018).

Each step takes the move that does the least damage for what it saves on the target. NetAdapt trains
every proposal to learn its damage; here that is estimated, once.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

from search_spaces.graph.network import Network

Shares = Callable[[Network], Sequence[float]]  # of each limit, that a network uses

_LOOK_AHEAD = 3  # moves that save something: a width may have to fall by two steps to gain much
_REVIEW_AFTER = 0.8  # of the cost; a layer gets cheaper to remove as its insides are cut


class Move(NamedTuple):
    setting: Any
    damage: float


class Knob(NamedTuple):
    layers: Collection[str]  # its damage no longer counts once all these nodes are gone
    moves: list[Move]  # by rising damage


Moves = dict[Hashable, Move]


class _State(NamedTuple):
    cut: Moves
    shares: Sequence[float]
    damage: float

    @property
    def excess(self) -> float:
        return sum(max(0, share - 1) for share in self.shares)


def allocate(
    knobs: Mapping[Hashable, Knob],
    build: Callable[[Moves], Network],
    shares: Shares,
    start: Moves,
    per_saving: bool = True,
) -> Moves:
    """The cut that meets every limit, or else the deepest there is. It goes on from `start`.

    Without `per_saving`, moves go in the order of their own damage, and need only save something.
    """

    def state_of(cut: Moves) -> _State:
        network = build(cut)
        alive = {node.name for node in network.nodes}
        felt = (move for key, move in cut.items() if not alive.isdisjoint(knobs[key].layers))
        return _State(cut, shares(network), sum(move.damage for move in felt))

    def best_move(key: Hashable) -> tuple[float, _State] | None:
        moves, options = knobs[key].moves, []
        for move in moves[moves.index(now.cut[key]) + 1 if key in now.cut else 0 :]:
            then = state_of(now.cut | {key: move})
            if (saving := now.excess - then.excess) > 0:
                price = (then.damage - now.damage) / saving if per_saving else move.damage
                options.append((price, then))
            if len(options) == _LOOK_AHEAD or not then.excess:
                break
        return min(options, key=lambda option: option[0], default=None)

    now, keys = state_of(start), list(knobs)
    while now.excess:
        reviewed, offers = now, {at: best_move(key) for at, key in enumerate(keys)}
        queue = [(offer[0], at) for at, offer in offers.items() if offer]
        heapify(queue)
        # Prices mostly rise as the cut deepens, so only the cheapest needs checking again.
        while queue and now.excess and max(now.shares) > _REVIEW_AFTER * max(reviewed.shares):
            _, at = heappop(queue)
            if at not in offers:
                offers[at] = best_move(keys[at])
                if offer := offers[at]:
                    heappush(queue, (offer[0], at))
            elif offer := offers[at]:
                now, offers = offer[1], {}
                heappush(queue, (offer[0], at))
        if now is reviewed:
            break
    return now.cut
