"""The Python entry points for targets. They import PyTorch only once their options are checked."""

import os
from pathlib import Path

from evaluators.hardware.profile import Profile
from nas.budgets.units import parse_duration
from nas.files import check_free, write_atomically
from nas.progress import Progress
from nas.runs.run import Run, open_run
from nas.targets.lookup import TargetName, find_target
from search_spaces.errors import InputError

PathLike = str | os.PathLike[str]


def profile(
    target: TargetName = None,
    *,
    time: str | float | None = None,
    timings: PathLike | None = None,
    kit: PathLike | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
) -> Profile:
    """Profiles this machine, or fits a profile to a kit's `timings`, or reads a profile file."""
    how, found = find_target(target)
    seconds = None if time is None else parse_duration(time)
    if timings and (target or time):
        raise InputError("with --timings the kit sets the target, so leave out --target and --time")
    if found and time:
        raise InputError(
            "--time is for measuring this machine, and the target is a profile already"
        )
    if out and Path(out).exists():
        _check_replaceable(Path(out))
    with Progress(quiet) as progress:
        if timings:
            from nas.targets.kit import Kit
            from nas.targets.verifying import profile_from_timings

            opened = Kit.open(Path(kit or Path(timings).parent))
            found = profile_from_timings(Path(timings), opened, progress)
        elif found is None:
            from nas.targets.profiling import FULL_SECONDS, profile_here

            found = profile_here(how, seconds or FULL_SECONDS, True, progress)
    if out:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(out), found.to_bytes())
    return found


def _check_replaceable(file: Path) -> None:
    try:
        Profile.read(file)
    except (InputError, OSError):
        raise InputError(f"{file} exists and is not a profile; choose another --out") from None


def write_kit(
    out: PathLike,
    run: PathLike | Run | None = None,
    *,
    target: TargetName = None,
    quiet: bool = False,
) -> Path:
    """Networks to time on another device: a sample to profile it with, or those of a `run`."""
    if run and target:
        raise InputError("a run has its own target, so leave out --target")
    how, _ = find_target(target)
    check_free(Path(out))
    with Progress(quiet) as progress:
        from nas.targets import kit, verifying

        if run:
            opened = _opened(run)
            networks = (one.network for one in verifying.to_verify(opened))
            kit.write_kit(Path(out), opened.target, networks, progress)
        else:
            kit.write_kit(Path(out), how, kit.profiling_networks(), progress)
    return Path(out)


def verify(run: PathLike | Run, timings: PathLike | None = None) -> Run:
    """Records the timings of a run's kit or, without any, measures its networks again here."""
    opened = _opened(run)
    from nas.targets import verifying

    return (
        verifying.record_timings(opened, Path(timings))
        if timings
        else verifying.measure_again(opened)
    )


def _opened(run: PathLike | Run) -> Run:
    return open_run(run.path if isinstance(run, Run) else run)
