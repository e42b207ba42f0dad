"""Making a profile of this machine within a given time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from time import monotonic

from evaluators.hardware.latency import Benchmarker
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.predictor import MIN_NETWORKS
from evaluators.hardware.profile import Profile, Sample
from evaluators.hardware.target import Target
from search_spaces.errors import InputError
from search_spaces.graph.network import Network

# All of these were chosen by hand. A fit averages out noise, so each network gets few turns.
_GROUP_SIZE = 14
_TURNS = 2
_FITTING_SECONDS = 0.006  # set aside for each network and each predictor
_METERED_SHARE = 0.3  # of the time; reading energy is far slower than timing
_MAX_FAILURES = 10 * MIN_NETWORKS  # while there are still too few measurements to fit


def measure_profile(
    target: Target,
    networks: Iterator[Network],
    seconds: float,
    energy: bool,
    show_status: Callable[[str, float], None],
) -> Profile:
    """Measures as many of the endless `networks` as the time allows, and fits predictors to them.

    With `energy`, that is measured too, if there is a meter. Networks that the runtime cannot run
    are left out. `show_status` is given the activity and the seconds that are left.
    """
    began = monotonic()
    benchmarker = Benchmarker(target)
    if not benchmarker.runtime.can_time:
        raise InputError(
            f"{target.runtime} cannot be timed on this machine; give the device's profile as "
            "--target (`nas profile --kit DIR` starts one)"
        )
    hardware = benchmarker.runtime.describe_hardware()
    meter = benchmarker.meter if energy else None
    samples: list[Sample] = []
    failures: list[str] = []
    metered_seconds = 0.0
    while True:
        spent = monotonic() - began
        has_too_few = len(samples) < MIN_NETWORKS
        next_group_seconds = spent / max(1, len(samples)) * _GROUP_SIZE
        fitting_seconds = len(samples) * _FITTING_SECONDS * (2 if meter else 1)
        if not has_too_few and spent + next_group_seconds + fitting_seconds > seconds:
            break
        if has_too_few and len(failures) >= _MAX_FAILURES:
            raise InputError(f"too few networks run on {target} to profile it: {failures[-1]}")
        show_status(f"Profiling: {len(samples)} networks", seconds - spent)
        is_metered = has_too_few or metered_seconds < _METERED_SHARE * spent
        if meter and is_metered:
            metered_seconds += _GROUP_SIZE * meter.window
        group = list(islice(networks, _GROUP_SIZE))
        results = benchmarker.measure(group, _TURNS, _TURNS, energy and is_metered)
        for network, result in zip(group, results, strict=True):
            if isinstance(result, Measurement):
                samples.append((network, result))
            else:
                failures.append(str(result))
    profile = Profile.fitted(target, hardware, samples)
    return replace(profile, reference_ms=benchmarker.stopwatch.usual_ms, seconds=seconds)
