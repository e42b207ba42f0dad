"""A user's own space is a function that asks for each choice where it needs it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any

from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.builder import Value, start
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Normalize
from search_spaces.graph.serialization import from_json, to_json
from search_spaces.spaces.resolution import resolutions
from search_spaces.spaces.skeleton import SCALES
from search_spaces.spaces.space import Choose, Decisions, Option, Space, TaskShape
from search_spaces.user_code import blamed

Ask = Callable[[str, Iterable[Option]], Any]

MAX_DECISIONS = 2000
MAX_OPTIONS = 1000
_PLAIN = (bool, int, float, str)
# All decisions count as known once this many draws in a row meet no new one. It was chosen by hand.
_DISCOVERY_PATIENCE = 200


@dataclass(frozen=True)
class CustomSpace:
    """Wraps `function(x, choose, classes)`, which builds logits from the image `x`."""

    function: Callable[[Value, Ask, int], Value]

    def for_task(self, name: str, task: TaskShape) -> Space:
        """Finds the decisions by running the function on many choices."""
        decisions: Decisions = {"resolution": resolutions(task)}
        rng = Random(0)
        stale_draws = 0
        failure = None
        checked: set[type] = set()
        drawn: dict[str, Option] = {}

        def ask(decision: str, given: Iterable[Option]) -> Option:
            options = _options(decision, given)
            if decisions.setdefault(decision, options) != options:
                raise InputError(f"the decision {decision!r} is already there, with other options")
            if len(decisions) > MAX_DECISIONS:
                raise InputError(f"a space may have at most {MAX_DECISIONS:,} decisions")
            # Every third draw leans to the last options, where the deepest decisions lie.
            last = stale_draws % 3 == 0 and rng.random() < 0.9
            return drawn.setdefault(decision, options[-1] if last else rng.choice(options))

        while stale_draws < _DISCOVERY_PATIENCE:
            known = len(decisions)
            drawn.clear()
            try:
                network = self._build(name, ask, task, rng.choice(resolutions(task)))
            except Unbuildable as error:
                failure = error
            else:
                kinds = {type(node.op) for node in network.nodes}
                if not checked.issuperset(kinds):
                    _check_storable(name, network)
                    checked |= kinds
            stale_draws = stale_draws + 1 if len(decisions) == known else 0
        if not checked:
            raise InputError(f"no choices of {name} make a network for {task.input}: {failure}")

        def assemble(choose: Choose, task: TaskShape) -> Network:
            def answer(decision: str, options: Iterable[Option]) -> Any:
                return choose(decision) if decision in decisions else _options(decision, options)[0]

            return self._build(name, answer, task, choose("resolution"))

        scales = tuple(scale for scale in SCALES if scale in decisions)
        return Space(name, task, decisions, assemble, scales if len(scales) > 1 else ())

    def _build(self, name: str, ask: Ask, task: TaskShape, resolution: int) -> Network:
        x = start(task.at(resolution)).apply("normalize", Normalize())
        with blamed(name):
            logits = self.function(x, ask, task.classes)
        if not isinstance(logits, Value) or logits.shape != (task.classes,):
            returned = logits.shape if isinstance(logits, Value) else logits
            raise InputError(
                f"{name} must return one logit for each of the {task.classes} classes, not "
                f"{returned!r}; end it with `return blocks.pooled_classifier(x, classes)`"
            )
        return logits.finish()


def _options(decision: str, given: Iterable[Option]) -> tuple[Option, ...]:
    """Checks the options. Numbers are sorted, since searches expect the cheapest option first."""
    if not isinstance(decision, str):
        raise InputError(f"a decision's name must be text, not {decision!r}")
    options = tuple(dict.fromkeys(islice(given, MAX_OPTIONS + 1)))
    if not 0 < len(options) <= MAX_OPTIONS or any(type(option) not in _PLAIN for option in options):
        raise InputError(
            f"the decision {decision!r} needs 1 to {MAX_OPTIONS:,} options that are numbers, text "
            "or booleans; to choose among other things, choose their names"
        )
    return options if any(isinstance(option, str) for option in options) else tuple(sorted(options))


def _check_storable(name: str, network: Network) -> None:
    try:
        from_json(to_json(network))
    except (InputError, TypeError) as error:
        raise InputError(f"{name} gives a layer a setting of the wrong type: {error}") from None
