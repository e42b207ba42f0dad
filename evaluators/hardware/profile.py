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
from evaluators.hardware.workload import VERSION
from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.graph.serialization import from_json, to_json

FORMAT = 1
_LARGEST_FILE = 32_000_000
_LARGEST_SAMPLES = 400_000_000  # once unpacked

Sample = tuple[Network, Measurement]


@dataclass(frozen=True)
class Profile:
    target: Target
    hardware: str
    latency: Predictor  # milliseconds for one batch
    energy: Predictor | None  # millijoules, likewise
    noise: float | None  # between repeats of one timing, as a share
    samples: str  # packed; a release with other kinds of work fits them again
    reference_ms: float | None = None  # only where nas itself measured, like the next
    seconds: float | None = None

    def __repr__(self) -> str:
        return f"<Profile of {self.target} on {self.hardware}>"

    @classmethod
    def fitted(cls, target: Target, hardware: str, samples: Sequence[Sample]) -> "Profile":
        from evaluators.hardware.regression import fit_predictor

        latency = fit_predictor([one for one, _ in samples], [one.latency_ms for _, one in samples])
        metered = {network: one.energy_mj for network, one in samples if one.energy_mj}
        energy = None
        if len(metered) >= MIN_NETWORKS:
            energy = fit_predictor([*metered], [*metered.values()])
        noises = [one.noise for _, one in samples if one.noise is not None]
        lines = "\n".join(f"{json.dumps(one)}\t{to_json(network)}" for network, one in samples)
        packed = base64.b64encode(zlib.compress(lines.encode())).decode()
        return cls(target, hardware, latency, energy, median(noises) if noises else None, packed)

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
            name: {"habits": one.habits, "prices": one.prices}
            for name, one in predictors.items()
            if one
        }
        head = {"format": FORMAT, "kinds": VERSION, **self.summary()}
        return json.dumps(head | stored | {"samples": self.samples}, indent=1).encode()

    @classmethod
    def read(cls, path: Path) -> "Profile":
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{path} is over 32 MB, too large for a hardware profile")
        try:
            return _profile(json.loads(path.read_bytes()))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, zlib.error):
            raise InputError(
                f"{path} is not a hardware profile; `nas profile --out FILE` writes one"
            ) from None


def _profile(document: dict[str, Any]) -> Profile:
    if document["format"] != FORMAT:
        raise InputError(f"profile format {document['format']!r} needs a newer release of nas")
    target, hardware = Target.parse(document["target"]), str(document["hardware"])
    if document["kinds"] == VERSION:
        energy = _predictor(document, "energy") if "energy" in document else None
        latency, noise = _predictor(document, "latency"), _optional(document["noise"])
        profile = Profile(target, hardware, latency, energy, noise, str(document["samples"]))
    else:
        profile = Profile.fitted(target, hardware, _unpacked(document["samples"]))
    reference_ms, seconds = (_optional(document[key]) for key in ("reference_ms", "seconds"))
    return replace(profile, reference_ms=reference_ms, seconds=seconds)


def _predictor(document: dict[str, Any], name: str) -> Predictor:
    block, prunes = document[name]["habits"]
    prices = {kind: _amount(price) for kind, price in document[name]["prices"].items()}
    errors = {key: _amount(value) for key, value in document[f"{name}_errors"].items()}
    if not any(prices.values()):
        raise ValueError("no prices")
    return Predictor(RuntimeTraits(int(_amount(block)), bool(prunes)), prices, Errors(**errors))


def _amount(value: Any) -> Any:
    if not (isfinite(value) and value >= 0):
        raise ValueError(value)
    return value


def _optional(value: Any) -> float | None:
    return None if value is None else float(_amount(value))


def _unpacked(packed: str) -> list[Sample]:
    text = zlib.decompressobj().decompress(base64.b64decode(packed), _LARGEST_SAMPLES).decode()
    rows = (line.split("\t") for line in text.splitlines())
    return [(from_json(network), Measurement(*json.loads(numbers))) for numbers, network in rows]
