"""What `nas profile` does: for a target, or for a run's networks; here, or through a kit."""

from pathlib import Path

from evaluators.hardware.measurement import Measurement
from evaluators.hardware.predictor import LEAST_NETWORKS
from evaluators.hardware.profile import Profile
from nas.dashboard.report import write_report
from nas.naming.networks import read_network
from nas.runs.record import Candidate
from nas.runs.run import Run, open_run
from nas.study.progress import Progress
from nas.targets.deployment import Deployment
from nas.targets.kit import Kit
from nas.targets.timings import read_timings
from search_spaces.errors import InputError

_MOST_VERIFIED = 48


def profile_from_timings(file: Path, kit: Kit, progress: Progress) -> Profile:
    timings, files = read_timings(file), kit.networks()
    _refuse_unknown(file, {*timings.by_name} - {*files}, f"the kit {kit.folder}")
    if len(timings.by_name) < LEAST_NETWORKS:
        raise InputError(
            f"{file} times {len(timings.by_name)} networks, and a profile needs {LEAST_NETWORKS}"
        )
    if missing := len(files) - len(timings.by_name):
        progress.note(f"{missing} of the kit's {len(files)} networks have no timing.")
    samples = [(read_network(files[name]), one) for name, one in sorted(timings.by_name.items())]
    target = kit.target._replace(threads=timings.threads or kit.target.threads)
    return Profile.fitted(target, timings.device or f"the device of {file.name}", samples)


def to_verify(run: Run) -> list[Candidate]:
    """The front and the design, then the most accurate others, which may have to replace them."""
    trained = sorted(
        (one for one in run.records if one.result), key=lambda one: -(one.val_accuracy or 0)
    )
    untrained = [one for one in run.records if one.id == run.facts.get("design", {}).get("id")]
    first = list(dict.fromkeys([*run.front_records, *untrained]))
    return list(dict.fromkeys([*first, *trained]))[: max(len(first), _MOST_VERIFIED)]


def verify(run: Run, file: Path | None) -> Run:
    """Records the timings in `file` or, without one, measures again here."""
    measured: dict[int, Measurement | None]
    if file:
        timings = read_timings(file)
        ids = {f"net-{one.fingerprint}": one.id for one in run.records}
        _refuse_unknown(file, {*timings.by_name} - {*ids}, f"the run {run.path}")
        if not timings.by_name:
            raise InputError(f"{file} has no timings")
        if timings.threads not in (None, run.target.threads):
            raise InputError(
                f"{file} was timed on {timings.threads} threads, and the run is for {run.target}"
            )
        measured = {ids[name]: one for name, one in timings.by_name.items()}
    with run.folder.amending() as record:
        if not file:
            deployment, chosen = Deployment(run.target, run.profile), to_verify(run)
            if deployment.describe() != {"hardware": run.settings["hardware"], "remote": False}:
                raise InputError(
                    f"{run.path} is for another device; `nas profile {run.path} --kit DIR` writes "
                    "its networks to time there"
                )
            found = deployment.measure([one.network for one in chosen])
            measured = {one.id: result for one, result in zip(chosen, found, strict=True)}
        with record.transaction():
            for candidate, measurement in measured.items():
                record.set_measurement(candidate, measurement)
    write_report(verified := open_run(run.path))
    return verified


def _refuse_unknown(file: Path, names: set[str], owner: str) -> None:
    if names:
        raise InputError(
            f"{file} times {len(names)} network(s) that are not in {owner}, such as {min(names)!r}"
        )
