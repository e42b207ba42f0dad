"""Profiling this machine, and keeping the result."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from time import monotonic

from evaluators.cache import cache_folder, short_digest
from evaluators.hardware.latency import Benchmarker
from evaluators.hardware.machine import describe_hardware
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.predictor import MIN_NETWORKS
from evaluators.hardware.profile import Profile, Sample
from evaluators.hardware.target import Target
from nas.budgets.units import format_duration
from nas.files import write_atomically
from nas.progress import Progress
from nas.targets.samples import sample_networks
from search_spaces.errors import InputError

FULL_SECONDS = 53.0

_MAX_MACS, _MAX_PARAMS = 8e8, 24e6
_GROUP, _TURNS = 14, 2
_FITTING_SECONDS = 0.006  # for each network, and each predictor
_METERED_SHARE = 0.3  # of the time
_STALE = 0.12  # if the reference is now this much quicker, the machine was busy then


def profile_here(target: Target, seconds: float, energy: bool, progress: Progress) -> Profile:
    """Measures as many networks as the time allows, and replaces any cached profile.

    `energy` is metered as well, if the machine has a counter.
    """
    began, hardware, benchmarker = monotonic(), describe_hardware(target), Benchmarker(target)
    networks = sample_networks(0, max(5e7, _MAX_MACS / target.batch), _MAX_PARAMS)
    samples: list[Sample] = []
    metered, window = 0.0, benchmarker.meter.window if energy and benchmarker.meter else 0
    while True:
        spent = monotonic() - began
        after_next = (spent / max(1, len(samples)) * _GROUP + spent) + len(samples) * (
            _FITTING_SECONDS * (2 if window else 1)
        )
        if len(samples) >= MIN_NETWORKS and after_next > seconds:
            break
        progress.status(f"Profiling: {len(samples)} networks", seconds - spent)
        meters = energy and (len(samples) < MIN_NETWORKS or metered < _METERED_SHARE * spent)
        metered += meters * _GROUP * window
        group = [network for _, network in islice(networks, _GROUP)]
        results = benchmarker.measure(group, _TURNS, _TURNS, meters)
        for network, result in zip(group, results, strict=True):
            if isinstance(result, Measurement):
                samples.append((network, result))
    profile = Profile.fitted(target, hardware, samples)
    profile = replace(profile, reference_ms=benchmarker.stopwatch.usual_ms, seconds=seconds)
    with suppress(OSError):  # without a cache, each search profiles again
        file = _cache_file(target, hardware)
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, profile.to_bytes())
    return profile


def local_profile(
    target: Target, seconds: float, needs_energy: bool, progress: Progress
) -> Profile:
    """The cached one, unless it is stale, or `seconds` would make a far better one."""
    with suppress(OSError, InputError):
        cached = Profile.read(_cache_file(target, describe_hardware(target)))
        if (
            (cached.energy or not needs_energy)
            and 2 * (cached.seconds or 0) > seconds
            and Benchmarker(target).stopwatch.usual_ms > (1 - _STALE) * (cached.reference_ms or 0)
        ):
            return cached
    progress.note(f"Profiling {target} on this machine for {format_duration(seconds)}; it is kept.")
    return profile_here(target, seconds, needs_energy, progress)


def _cache_file(target: Target, hardware: str) -> Path:
    return cache_folder() / f"profile-{short_digest(f'{target} {hardware}')}.json"
