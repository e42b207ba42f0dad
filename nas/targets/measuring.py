"""Measuring a run's networks on its target."""

from collections.abc import Sequence
from contextlib import suppress

from evaluators.runtimes import ConversionError
from nas.budgets.units import LATENCY
from nas.runs.candidate import Candidate
from nas.runs.record import LATENCY_SHARES, Record
from nas.targets.deployment import Deployment


def measure(record: Record, deployment: Deployment, candidates: Sequence[Candidate]) -> None:
    """Times these candidates. One that the runtime cannot run is marked as failed on the device.

    A run compares its networks on one machine and runtime. If that has changed, every network that
    has a measurement is timed again too, and all are replaced at once. Dropping them instead would
    let one that was measured over the budget back onto the front.
    """
    state, here = record.state, deployment.describe()
    has_changed = state.hardware != here["hardware"] and not here["remote"]
    if has_changed:
        measured = [candidate for candidate in record.candidates() if candidate.measurement]
        candidates = list({c.id: c for c in (*candidates, *measured)}.values())
    results = deployment.measure_each([candidate.network for candidate in candidates])
    with record.transaction():
        if has_changed:
            record.delete_details(LATENCY_SHARES)
        for candidate, result in zip(candidates, results, strict=True):
            if isinstance(result, ConversionError):
                state.failed_on_device.append(candidate.id)
            else:
                record.save_measurement(candidate.id, result)
        state.failed_on_device = sorted(set(state.failed_on_device))
        state.hardware, state.remote = here["hardware"], here["remote"]
        record.save_state()


def save_latency_shares(record: Record, deployment: Deployment, candidate: Candidate) -> None:
    """Stores each layer's share of the latency: measured if the runtime can, or else predicted."""
    network, ms, measured = candidate.network, candidate.costs.latency_ms, None
    if deployment.benchmarker:
        with suppress(ConversionError):
            measured = deployment.runtime.layer_times(network, deployment.target)
    if measured:
        shares, ms = measured[0], measured[1] if candidate.is_predicted(LATENCY) else ms
    elif deployment.profile:
        shares = deployment.profile.latency.shares(network)
    else:
        return
    detail = {"shares": shares, "ms": ms, "measured": bool(measured)}
    record.save_detail(candidate.id, LATENCY_SHARES, detail)
