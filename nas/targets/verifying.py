"""What `nas profile` does: for a target, or for a run's networks; here, or through a kit."""

from pathlib import Path

from evaluators.hardware.predictor import MIN_NETWORKS
from evaluators.hardware.profile import Profile
from nas.budgets.units import ENERGY
from nas.dashboard.page import write_report
from nas.models.networks import read_network
from nas.progress import Progress
from nas.runs.record import Candidate
from nas.runs.run import Run, open_run
from nas.targets.deployment import Deployment
from nas.targets.kit import Kit
from nas.targets.timings import read_timings
from search_spaces.errors import InputError

_MAX_VERIFIED = 48


def profile_from_timings(file: Path, kit: Kit, progress: Progress) -> Profile:
    timings, files = read_timings(file), kit.networks()
    _refuse_unknown(file, {*timings.by_name} - {*files}, f"the kit {kit.folder}")
    if len(timings.by_name) < MIN_NETWORKS:
        raise InputError(
            f"{file} times {len(timings.by_name)} networks, and a profile needs {MIN_NETWORKS}"
        )
    if missing := len(files) - len(timings.by_name):
        progress.note(f"{missing} of the kit's {len(files)} networks have no timing.")
    samples = [(read_network(files[name]), one) for name, one in sorted(timings.by_name.items())]
    target = kit.target._replace(threads=timings.threads or kit.target.threads)
    return Profile.fitted(target, timings.device or f"the device of {file.name}", samples)


def to_verify(run: Run) -> list[Candidate]:
    """The front and the design, then the most accurate others, which may have to replace them."""
    trained = sorted((one for one in run.records if one.result), key=lambda one: -(one.merit or 0))
    untrained = [one for one in run.records if one.id == run.facts.get("design", {}).get("id")]
    first = list(dict.fromkeys([*run.front_records, *untrained]))
    return list(dict.fromkeys([*first, *trained]))[: max(len(first), _MAX_VERIFIED)]


def measure_again(run: Run) -> Run:
    deployment = Deployment(run.target, run.profile, ENERGY in {*run.metrics, *run.budget.limits})
    if deployment.benchmarker is None:
        raise InputError(
            f"{run.path} is for another device; `nas profile {run.path} --kit DIR` writes its "
            "networks to time there"
        )
    with run.folder.amending() as record:
        chosen = to_verify(run)
        found = deployment.measure([one.network for one in chosen])
        record.set_hardware(**deployment.describe())
        for candidate, measurement in zip(chosen, found, strict=True):
            record.set_measurement(candidate.id, measurement)
    return _reported(run)


def record_timings(run: Run, file: Path) -> Run:
    if not run.is_remote:
        raise InputError(
            f"{run.path} was measured on the machine that ran it; for another device, search "
            "with that device's profile as --target"
        )
    timings, ids = read_timings(file), {f"net-{one.fingerprint}": one.id for one in run.records}
    _refuse_unknown(file, {*timings.by_name, *timings.failed} - {*ids}, f"the run {run.path}")
    if not timings.by_name:
        raise InputError(f"{file} has no timings")
    if timings.threads not in (None, run.target.threads):
        raise InputError(
            f"{file} was timed on {timings.threads} threads, and the run is for {run.target}"
        )
    with run.folder.amending() as record, record.transaction():
        for name, measurement in timings.by_name.items():
            record.set_measurement(ids[name], measurement)
        failed = {one.id for one in run.failed_on_device} - {ids[name] for name in timings.by_name}
        record.set_fact("failed_on_device", sorted(failed | {ids[name] for name in timings.failed}))
        record.set_fact("timed_on", timings.device)
    return _reported(run)


def _reported(run: Run) -> Run:
    write_report(amended := open_run(run.path))
    return amended


def _refuse_unknown(file: Path, names: set[str], owner: str) -> None:
    if names:
        raise InputError(
            f"{file} times {len(names)} network(s) that are not in {owner}, such as {min(names)!r}"
        )
