"""The ways to rank a space's candidates, how each divides the time, and how `auto` picks one."""

from typing import NamedTuple

from nas.budgets.units import format_duration
from nas.runs.state import EvaluatorChoice


class TimeShares(NamedTuple):
    """A supernet's own training comes before these shares."""

    trials: float
    promotions: float
    largest: float  # for the largest finalist
    emphasis: float  # That is the likeliest `best`, and sees this many times the others' images.

    def largest_share(self, slots: int) -> float:
        """With more workers the other finalists train beside it, and not before it."""
        return min(1 - self.trials - self.promotions, slots * self.largest)

    def speedup(self, slots: int) -> float:
        """Returns how much sooner than one worker that many do the same work."""
        return 1 / ((1 - self.largest) / slots + self.largest**2 / self.largest_share(slots))


PROXY, TRAIN, SUPERNET = "proxy", "train", "supernet"

# The numbers in this file were chosen by hand, on the searches of studies/search_race.py.
EVALUATORS = {
    PROXY: TimeShares(trials=0.03, promotions=0, largest=0.85, emphasis=14),
    TRAIN: TimeShares(trials=0.17, promotions=0.18, largest=0.4, emphasis=2),
    SUPERNET: TimeShares(trials=0.4, promotions=0, largest=0.35, emphasis=2),
}
_EPOCHS_TO_SPARE = 12  # Short of these, a finalist gains more from the time than trials give back.
_SUPERNET_LEAD = 2  # Subnets are worth having if their supernet had this many times the run's time.


def choose_evaluator(
    epochs: float, trials: int | None, seconds: float, supernet_seconds: float, slots: int = 1
) -> EvaluatorChoice:
    """`epochs` are what all of the time would give one network of a suitable size."""
    if supernet_seconds > _SUPERNET_LEAD * seconds:
        had = format_duration(supernet_seconds)
        reason = f"one for this data has trained for {had}, far longer than this run has"
        return EvaluatorChoice(SUPERNET, reason)
    if trials:
        return EvaluatorChoice(TRAIN, "--trials asks for trained candidates")
    about = f"about {epochs:.0f} epochs" if epochs >= 1.5 else "an epoch or less"
    reach = f"this time, data and hardware give one network {about}"
    if epochs >= _EPOCHS_TO_SPARE:
        return EvaluatorChoice(TRAIN, f"{reach}, which leaves time for trials")
    if epochs * slots >= _EPOCHS_TO_SPARE:
        return EvaluatorChoice(TRAIN, f"{reach}, and {slots} workers leave room for trials")
    return EvaluatorChoice(PROXY, f"{reach}, so trials would cost it more than they could gain")
