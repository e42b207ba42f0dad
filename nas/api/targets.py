"""The Python entry points for targets. They import PyTorch only once their options are checked."""

from pathlib import Path

from evaluators.hardware.profile import Profile
from nas.api import entry_point
from nas.api.run import Run
from nas.budgets.units import parse_duration
from nas.files import PathLike, check_free, write_atomically
from nas.progress import Progress
from nas.runs.results import Results
from nas.targets.lookup import TargetName, find_target
from search_spaces.errors import InputError


@entry_point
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
    parsed_target, result = find_target(target)
    seconds = None if time is None else parse_duration(time)
    if timings and (target or time):
        raise InputError("with --timings the kit sets the target, so leave out --target and --time")
    if result and time:
        raise InputError(
            "--time is for measuring this machine, and the target is a profile already"
        )
    if out and Path(out).exists():
        _check_replaceable(Path(out))
    with Progress(quiet) as progress:
        if timings:
            from evaluators.hardware.kit import Kit
            from nas.targets.verifying import profile_from_timings

            opened = Kit.open(Path(kit or Path(timings).parent))
            result = profile_from_timings(Path(timings), opened, progress)
        elif result is None:
            from nas.targets.profiling import FULL_SECONDS, profile_here

            result = profile_here(parsed_target, seconds or FULL_SECONDS, True, progress)
    if out:
        _write(result, Path(out))
    return result


def _write(profile: Profile, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, profile.to_bytes())


def _check_replaceable(file: Path) -> None:
    try:
        Profile.read(file)
    except (InputError, OSError):
        raise InputError(f"{file} exists and is not a profile; choose another --out") from None


@entry_point
def write_kit(
    out: PathLike,
    run: PathLike | None = None,
    *,
    target: TargetName = None,
    quiet: bool = False,
) -> Path:
    """Writes networks to time on another device: a sample for a profile, or a `run`'s own."""
    if run and target:
        raise InputError("a run has its own target, so leave out --target")
    parsed_target, _ = find_target(target)
    check_free(Path(out))
    with Progress(quiet) as progress:
        from nas.targets import kit, verifying

        if run:
            opened = Results(run)
            networks = (candidate.network for candidate in verifying.to_verify(opened))
            kit.write_kit(Path(out), opened.target, networks, progress)
        else:
            kit.write_kit(Path(out), parsed_target, kit.profiling_networks(parsed_target), progress)
    return Path(out)


@entry_point
def verify(run: PathLike, timings: PathLike | None = None, *, out: PathLike | None = None) -> Run:
    """Records the timings of a run's kit or, without any, measures its networks again here.

    With `out`, it also writes the run's profile there, corrected by the run's measurements.
    """
    results = Results(run)
    if out and results.profile is None:
        raise InputError(f"{results.path} has no profile to correct, so leave out --out")
    if out and Path(out).exists():
        _check_replaceable(Path(out))
    from nas.dashboard.page import write_report
    from nas.targets import verifying

    if timings:
        verifying.record_timings(results, Path(timings))
    else:
        verifying.measure_again(results)
    write_report(Results(run))
    if out:
        _write(verifying.corrected_profile(Results(run)), Path(out))
    return Run(run)
