"""Profiling this machine, and keeping the result."""

from contextlib import suppress
from pathlib import Path

from evaluators.cache import cache_folder, short_digest
from evaluators.hardware.latency import Benchmarker
from evaluators.hardware.profile import Profile
from evaluators.hardware.profiling import measure_profile
from evaluators.hardware.sample_networks import sample_networks
from evaluators.hardware.target import Target
from evaluators.hardware.workload import VERSION
from evaluators.runtimes import runtime_of
from nas.budgets.units import format_duration
from nas.files import write_atomically
from nas.progress import Progress
from search_spaces.errors import InputError

# All of these were chosen by hand.
FULL_SECONDS = 53.0  # for a profile; with its start-up, the command takes about a minute
_MAX_MACS = 8e8  # in one batch of a profiled network
_MAX_PARAMS = 24e6
_STALE = 0.12  # If the reference is now this much quicker, the machine was busy when profiled.


def profile_here(target: Target, seconds: float, energy: bool, progress: Progress) -> Profile:
    """Measures as many networks as the time allows, and replaces any cached profile."""
    networks = sample_networks(0, max(5e7, _MAX_MACS / target.batch), _MAX_PARAMS)
    profile = measure_profile(target, networks, seconds, energy, progress.status)
    with suppress(OSError):  # Without a cache, each search profiles again.
        file = _cache_file(target)
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, profile.to_bytes())
    return profile


def local_profile(
    target: Target, seconds: float, needs_energy: bool, progress: Progress
) -> Profile:
    """Returns the cached profile, unless it is stale or `seconds` is twice the time it had."""
    with suppress(OSError, InputError):
        cached = Profile.read(_cache_file(target))
        if (
            (cached.energy or not needs_energy)
            and 2 * (cached.seconds or 0) > seconds
            and Benchmarker(target).stopwatch.usual_ms > (1 - _STALE) * (cached.reference_ms or 0)
        ):
            return cached
    progress.note(f"Profiling {target} on this machine for {format_duration(seconds)}; it is kept.")
    return profile_here(target, seconds, needs_energy, progress)


def _cache_file(target: Target) -> Path:
    hardware = runtime_of(target).describe_hardware()
    return cache_folder() / f"profile-{short_digest(f'{target} {hardware} {VERSION}')}.json"
