"""What `nas profile` does: for a target, or for a run's networks; here, or through a kit."""

from pathlib import Path

from evaluators.hardware.kit import Kit
from evaluators.hardware.predictor import MIN_NETWORKS
from evaluators.hardware.profile import Profile
from evaluators.hardware.timings import read_timings
from nas.budgets.units import ENERGY
from nas.models.loader import read_network
from nas.progress import Progress
from nas.runs.candidate import Candidate
from nas.runs.results import Results
from nas.targets.deployment import Deployment
from nas.targets.measuring import measure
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
    samples = [
        (read_network(files[name]), timing) for name, timing in sorted(timings.by_name.items())
    ]
    target = kit.target._replace(threads=timings.threads or kit.target.threads)
    return Profile.fitted(target, timings.device or f"the device of {file.name}", samples)


def to_verify(run: Results) -> list[Candidate]:
    """Returns the front and the design, then the best others, which may have to replace them."""
    trained = sorted((c for c in run.candidates if c.result), key=lambda c: -c.val_score)
    first = list(dict.fromkeys([*run.front, *filter(None, [run.design])]))
    return list(dict.fromkeys([*first, *trained]))[: max(len(first), _MAX_VERIFIED)]


def measure_again(run: Results) -> None:
    deployment = Deployment(run.target, run.profile, ENERGY in {*run.minimize, *run.budget.limits})
    if deployment.benchmarker is None:
        raise InputError(
            f"{run.path} is for another device; `nas profile {run.path} --kit DIR` writes its "
            "networks to time there"
        )
    with run.folder.amending() as record:
        measure(record, deployment, to_verify(run))


def record_timings(run: Results, file: Path) -> None:
    if not run.state.remote:
        raise InputError(
            f"{run.path} was measured on the machine that ran it; for another device, search "
            "with that device's profile as --target"
        )
    timings = read_timings(file)
    names = {candidate.id: f"net-{candidate.fingerprint}" for candidate in run.candidates}
    _refuse_unknown(
        file, {*timings.by_name, *timings.failed} - {*names.values()}, f"the run {run.path}"
    )
    if not timings.by_name:
        raise InputError(f"{file} has no timings")
    if timings.threads not in (None, run.target.threads):
        raise InputError(
            f"{file} was timed on {timings.threads} threads, and the run is for {run.target}"
        )
    with run.folder.amending() as record, record.transaction():
        for number, name in names.items():
            record.save_measurement(number, timings.by_name.get(name))
        still = {n for n in record.state.failed_on_device if names[n] not in timings.by_name}
        failed = {number for number, name in names.items() if name in timings.failed}
        record.state.failed_on_device = sorted(still | failed)
        record.state.timed_on = timings.device
        record.save_state()


def corrected_profile(run: Results) -> Profile:
    """Returns the run's profile, fitted again with the networks that the run has measured."""
    assert run.profile
    return run.profile.corrected(
        [(c.network, c.measurement) for c in run.candidates if c.measurement]
    )


def _refuse_unknown(file: Path, names: set[str], owner: str) -> None:
    if names:
        raise InputError(
            f"{file} times {len(names)} network(s) that are not in {owner}, such as {min(names)!r}"
        )
