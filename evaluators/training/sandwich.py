"""Training a supernet by the sandwich rule, with in-place distillation (Yu and Huang, 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.func import functional_call

from evaluators.data.pixels import Pixels, resize
from evaluators.model import State
from evaluators.training.learner import Learner, Supervision, prepare, snapshot
from evaluators.training.weight_sharing import inherit, shared_part
from search_spaces.backends.module import NetworkModule
from search_spaces.graph.network import Network

# A step costs about so many steps of the largest network alone. This is an estimate made by hand.
STEP_COST = 2.0


class Sandwich(Learner):
    """Each step also trains the first of `subnets`, which is the smallest, and one of the others.

    They run on parts of the largest network's weights, and learn from its predictions.
    """

    def __init__(
        self,
        network: Network,
        subnets: Sequence[Network],
        pixels: Pixels,
        device: torch.device,
        seed: int,
        supervision: Supervision,
    ) -> None:
        super().__init__(network, pixels, device, seed, supervision=supervision)
        self.subnets = [NetworkModule(subnet) for subnet in subnets]
        for subnet in self.subnets:
            prepare(subnet, device)
            inherit(subnet, self.module.state_dict())  # Only its buffers are used.

    @property
    def repeats_itself(self) -> bool:
        return False

    def backward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        loss, outputs = super().backward(images, labels)
        whole = dict(self.module.named_parameters())
        smallest, *others = self.subnets
        drawn = [others[int(torch.randint(len(others), ()))]] if others else []
        for subnet in (smallest, *drawn):
            parts = {key: shared_part(whole[key], own) for key, own in subnet.named_parameters()}
            resized = resize(images, subnet.network.input[1:])
            (subnet_outputs,) = self.precision.run(_outputs, subnet, parts, resized)
            self.precision.backward(self.task.subnet_loss(subnet_outputs, outputs))
        return loss, outputs

    def weights(self) -> State:
        """Leaves the classifier unfolded, since each subnet standardises its own features."""
        return snapshot(self.module.state_dict())


def _outputs(subnet: NetworkModule, weights: State, images: Tensor) -> list[Tensor]:
    return [functional_call(subnet, weights, images)]
