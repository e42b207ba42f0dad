"""Sharing a cut among the layers, as NetAdapt does (Yang et al., 2018).

Each step takes the move with the least sensitivity for what it saves on the target. NetAdapt trains
every proposal to learn what it loses. Here that is estimated once, with no training.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

from search_spaces.graph.network import Network

# This returns the share of each limit that a network uses.
Shares = Callable[[Network], Sequence[float]]

# Both were chosen by hand. A knob's next few moves are compared, because a width may have to fall
# by two steps to gain much. All prices are found again when the cost has fallen to the given share,
# because a layer gets cheaper to remove as its insides are cut.
_LOOK_AHEAD = 3
_REPRICE_AT = 0.8


class Move(NamedTuple):
    """One setting of a knob, such as a width or a rank."""

    setting: Any
    sensitivity: float


class Knob(NamedTuple):
    """One thing that can be cut: a channel group, a removable layer, or a layer to factor."""

    layers: Collection[str]  # Its sensitivity no longer counts once all these nodes are gone.
    moves: list[Move]  # These are in order of rising sensitivity.


Moves = dict[Hashable, Move]


class _State(NamedTuple):
    cut: Moves
    shares: Sequence[float]
    sensitivity: float

    @property
    def excess(self) -> float:
        return sum(max(0, share - 1) for share in self.shares)


class _Offer(NamedTuple):
    price: float
    state: _State


def allocate(
    knobs: Mapping[Hashable, Knob],
    build: Callable[[Moves], Network],
    shares: Shares,
    start: Moves,
    per_saving: bool = True,
) -> Moves:
    """Deepens the cut `start` until it meets every limit, or until nothing more can be cut.

    Without `per_saving`, moves go in order of their own sensitivity, and need only save something.
    """

    def state_of(cut: Moves) -> _State:
        network = build(cut)
        alive = {node.name for node in network.nodes}
        counted = (move for key, move in cut.items() if not alive.isdisjoint(knobs[key].layers))
        return _State(cut, shares(network), sum(move.sensitivity for move in counted))

    def best_offer(key: Hashable, state: _State) -> _Offer | None:
        moves = knobs[key].moves
        if key in state.cut:
            moves = moves[moves.index(state.cut[key]) + 1 :]
        offers = []
        for move in moves:
            after = state_of(state.cut | {key: move})
            saving = state.excess - after.excess
            if saving > 0:
                added = after.sensitivity - state.sensitivity
                offers.append(_Offer(added / saving if per_saving else move.sensitivity, after))
            if len(offers) == _LOOK_AHEAD or not after.excess:
                break
        return min(offers, key=lambda offer: offer.price, default=None)

    keys = list(knobs)
    state = state_of(start)
    while state.excess:
        repriced = state
        # These are the offers that were priced from the present state.
        fresh = {index: best_offer(key, state) for index, key in enumerate(keys)}
        queue = [(offer.price, index) for index, offer in fresh.items() if offer]
        heapify(queue)
        # Prices mostly rise as the cut deepens, so only the cheapest needs checking again.
        while queue and state.excess and max(state.shares) > _REPRICE_AT * max(repriced.shares):
            _, index = heappop(queue)
            is_fresh = index in fresh
            if not is_fresh:
                fresh[index] = best_offer(keys[index], state)
            offer = fresh[index]
            if offer is None:
                continue
            heappush(queue, (offer.price, index))
            if is_fresh:
                state = offer.state
                fresh = {}
        if state is repriced:
            break
    return state.cut
