"""The ways to tell candidates apart, how each divides the time, and `auto`'s choice of one."""

from typing import NamedTuple

from nas.budgets.units import format_duration


class Evaluator(NamedTuple):
    name: str
    trials: float  # these three are shares of the time; a supernet's own training comes before
    promotions: float
    largest: float  # for the largest finalist
    emphasis: float  # it is the likeliest `best`, and sees this many times the others' images

    def largest_share(self, slots: int) -> float:
        """With more workers the other finalists train beside it, and not before it."""
        return min(1 - self.trials - self.promotions, slots * self.largest)

    def gain(self, slots: int) -> float:
        """How much sooner than one worker that many do the same work."""
        return 1 / ((1 - self.largest) / slots + self.largest**2 / self.largest_share(slots))


PROXY = Evaluator("proxy", 0.03, 0, 0.85, 14)
TRAIN = Evaluator("train", 0.17, 0.18, 0.4, 2)
SUPERNET = Evaluator("supernet", 0.4, 0, 0.35, 2)
EVALUATORS = {one.name: one for one in (PROXY, TRAIN, SUPERNET)}
AUTO = "auto"

_EPOCHS_TO_SPARE = 12  # short of these, a finalist gains more from the time than trials give back
_SUPERNET_LEAD = 2  # subnets are worth having if their supernet had this many times the run's time


def choose_evaluator(
    epochs: float, trials: int | None, seconds: float, supernet_seconds: float, slots: int = 1
) -> tuple[Evaluator, str]:
    """And the reason. `epochs` are what all the time would give one network of a suitable size."""
    if supernet_seconds > _SUPERNET_LEAD * seconds:
        had = format_duration(supernet_seconds)
        return SUPERNET, f"one for this data has trained for {had}, far longer than this run has"
    if trials:
        return TRAIN, "--trials asks for trained candidates"
    about = f"about {epochs:.0f} epochs" if epochs >= 1.5 else "an epoch or less"
    reach = f"this time, data and hardware give one network {about}"
    if epochs < _EPOCHS_TO_SPARE <= epochs * slots:
        return TRAIN, f"{reach}, and {slots} workers leave room for trials"
    if epochs < _EPOCHS_TO_SPARE:
        return PROXY, f"{reach}, so trials would cost it more than they could gain"
    return TRAIN, f"{reach}, which leaves time for trials"
