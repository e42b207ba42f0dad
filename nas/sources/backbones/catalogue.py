"""The pretrained backbones of each family of networks, and the sizes at which they fit a budget."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from evaluators.hardware.measurement import Measurement
from evaluators.runtimes import ConversionError
from nas.budgets.budget import Budget
from nas.budgets.units import ENERGY, LATENCY
from nas.models.loader import LoadedModel
from nas.sources.pretrained.sizes import at_lower_sizes
from nas.targets.deployment import Deployment
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network
from search_spaces.spaces.space import TaskShape

# These are timm's names. All were trained on ImageNet-1k, and have the Apache 2.0 licence.
_MOBILE = (
    "mobilenetv3_small_050.lamb_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv4_conv_small.e2400_r224_in1k",
)
FAMILIES: dict[str, tuple[str, ...]] = {
    "mobile": _MOBILE,
    "hybrid": _MOBILE,
    "residual": ("resnet18.a1_in1k", "resnet50.a1_in1k"),
    "auto": (*_MOBILE, "resnet50.a1_in1k"),  # This is for `--from auto`.
}


class Sized(NamedTuple):
    """A backbone at one input size."""

    backbone: "Backbone"
    network: Network
    costs: Costs  # Its latency is predicted.
    measurement: Measurement | None

    @property
    def known_costs(self) -> Costs:
        return self.measurement.applied_to(self.costs) if self.measurement else self.costs


class Backbone:
    """A pretrained network with the task's classes, and no weights for its classifier."""

    def __init__(self, loaded: LoadedModel, task: TaskShape, deployment: Deployment) -> None:
        self.name, self.credit, self._deployment = loaded.name, loaded.credit, deployment
        model = loaded.sized_for(task.input).with_classes(task.classes).without_classifier()
        self.weights = model.weights
        self._networks = at_lower_sizes(model.network)  # The largest comes first.
        self._sized = cache(self._price)

    def largest_within(self, budget: Budget, allows: Callable[[Network], bool]) -> Sized | None:
        """Returns its largest size that fits, as measured if the budget is of time or energy."""
        is_timed = bool(budget.limits.keys() & {LATENCY, ENERGY})

        def fits(network: Network) -> bool:
            return allows(network) and budget.usage(self._sized(network, is_timed).known_costs) <= 1

        with suppress(ConversionError):  # The target cannot run this backbone.
            for network in self._networks[bisect_left(self._networks, True, key=fits) :][:1]:
                return self._sized(network, is_timed)
        return None

    def _price(self, network: Network, is_timed: bool) -> Sized:
        deployment = self._deployment
        deployment.runtime.check(network, deployment.target.precision)
        measurement = deployment.measure([network])[0] if is_timed else None
        return Sized(self, network, deployment.costs(network), measurement)
