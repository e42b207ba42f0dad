"""A hardware profile: a device's predictors, and the measurements that they came from."""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from statistics import median
from typing import Any

from evaluators.hardware.execution import RuntimeTraits
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.predictor import MIN_NETWORKS, Errors, Predictor
from evaluators.hardware.target import Target
from evaluators.hardware.workload import COMPATIBLE_VERSIONS, VERSION
from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.graph.serialization import from_json, to_json

FORMAT = 1
_MAX_FILE_BYTES = 32_000_000
_MAX_SAMPLE_BYTES = 400_000_000  # once unpacked

Sample = tuple[Network, Measurement]


@dataclass(frozen=True)
class Profile:
    target: Target
    hardware: str
    latency: Predictor  # milliseconds for one batch
    energy: Predictor | None  # millijoules for one batch
    noise: float | None  # the typical relative difference between repeats of one timing
    samples: str  # compressed; a release that counts other kinds of work fits them again
    # A profile that was fitted to a CSV of timings lacks these two.
    reference_ms: float | None = None  # the usual time of the stopwatch's reference network
    seconds: float | None = None  # the time that profiling was given

    def __repr__(self) -> str:
        return f"<Profile of {self.target} on {self.hardware}>"

    @classmethod
    def fitted(cls, target: Target, hardware: str, samples: Sequence[Sample]) -> "Profile":
        from evaluators.hardware.regression import fit_predictor

        networks = [network for network, _ in samples]
        measurements = [measurement for _, measurement in samples]
        latency = fit_predictor(networks, [measured.latency_ms for measured in measurements])
        metered = {
            network: measured.energy_mj for network, measured in samples if measured.energy_mj
        }
        energy = None
        if len(metered) >= MIN_NETWORKS:
            energy = fit_predictor([*metered], [*metered.values()])
        noises = [measured.noise for measured in measurements if measured.noise is not None]
        noise = median(noises) if noises else None
        return cls(target, hardware, latency, energy, noise, _packed(samples))

    def corrected(self, samples: Sequence[Sample]) -> "Profile":
        """Fits again with more measurements. They replace any earlier ones of the same networks."""
        merged = {sample[0].fingerprint: sample for sample in (*_unpacked(self.samples), *samples)}
        fitted = Profile.fitted(self.target, self.hardware, [*merged.values()])
        return replace(fitted, reference_ms=self.reference_ms, seconds=self.seconds)

    def summary(self) -> dict[str, Any]:
        return {
            "target": str(self.target),
            "hardware": self.hardware,
            "noise": self.noise,
            "latency_errors": self.latency.errors._asdict(),
            "energy_errors": self.energy.errors._asdict() if self.energy else None,
            "reference_ms": self.reference_ms,
            "seconds": self.seconds,
        }

    def to_bytes(self) -> bytes:
        predictors = {"latency": self.latency, "energy": self.energy}
        stored = {
            name: {"habits": predictor.traits, "prices": predictor.prices}
            for name, predictor in predictors.items()
            if predictor
        }
        head = {"format": FORMAT, "kinds": VERSION, **self.summary()}
        return json.dumps(head | stored | {"samples": self.samples}, indent=1).encode()

    @classmethod
    def read(cls, path: Path) -> "Profile":
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is over 32 MB, too large for a hardware profile")
        try:
            return _from_document(json.loads(path.read_bytes()))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, zlib.error):
            raise InputError(
                f"{path} is not a hardware profile; `nas profile --out FILE` writes one"
            ) from None


def _from_document(document: dict[str, Any]) -> Profile:
    if document["format"] != FORMAT:
        raise InputError(f"profile format {document['format']!r} needs a newer release of nas")
    target = Target.parse(document["target"])
    hardware = str(document["hardware"])
    if document["kinds"] in COMPATIBLE_VERSIONS:
        energy = _predictor(document, "energy") if "energy" in document else None
        latency = _predictor(document, "latency")
        noise = _optional(document["noise"])
        profile = Profile(target, hardware, latency, energy, noise, str(document["samples"]))
    else:
        profile = Profile.fitted(target, hardware, _unpacked(document["samples"]))
    reference_ms, seconds = (_optional(document[key]) for key in ("reference_ms", "seconds"))
    return replace(profile, reference_ms=reference_ms, seconds=seconds)


def _predictor(document: dict[str, Any], name: str) -> Predictor:
    block, prunes = document[name]["habits"]
    prices = {kind: _non_negative(price) for kind, price in document[name]["prices"].items()}
    errors = {key: _non_negative(value) for key, value in document[f"{name}_errors"].items()}
    if not any(prices.values()):
        raise ValueError("no prices")
    return Predictor(
        RuntimeTraits(int(_non_negative(block)), bool(prunes)), prices, Errors(**errors)
    )


def _non_negative(value: Any) -> Any:
    if not (isfinite(value) and value >= 0):
        raise ValueError(value)
    return value


def _optional(value: Any) -> float | None:
    return None if value is None else float(_non_negative(value))


def _packed(samples: Sequence[Sample]) -> str:
    lines = [f"{json.dumps(measured)}\t{to_json(network)}" for network, measured in samples]
    return base64.b64encode(zlib.compress("\n".join(lines).encode())).decode()


def _unpacked(packed: str) -> list[Sample]:
    text = zlib.decompressobj().decompress(base64.b64decode(packed), _MAX_SAMPLE_BYTES).decode()
    rows = (line.split("\t") for line in text.splitlines())
    return [(from_json(network), Measurement(*json.loads(numbers))) for numbers, network in rows]
