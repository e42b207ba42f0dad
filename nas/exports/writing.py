"""Writing an export folder."""

import json
from inspect import getsource
from pathlib import Path
from pprint import pformat
from typing import Any

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from safetensors.torch import save

from evaluators.compression.packing import pack, unpack
from evaluators.data.resizing import fit_image
from evaluators.hardware.target import FP32, INT8
from nas.budgets.units import format_amount, format_count, format_shape
from nas.exports.precision import in_precision
from nas.files import check_free, write_folder
from nas.models.networks import Found
from nas.progress import printable
from nas.reports.inspection import describe
from nas.reports.tables import counted_blocks
from nas.runs.record import Candidate
from nas.runs.run import Run
from nas.runs.uncertainty import confidence_interval
from search_spaces.backends.module import NetworkModule
from search_spaces.backends.onnx import to_onnx
from search_spaces.backends.source import to_source
from search_spaces.errors import InputError
from search_spaces.graph.costs import int8_costs
from search_spaces.graph.network import Network
from search_spaces.graph.serialization import to_json

_TIMINGS = ("latency_ms", "p95_ms", "predicted_latency_ms", "energy_mj", "predicted_energy_mj")


def export_pick(
    run: Run, candidate: Candidate, out: Path, precision: str | None, data: Any
) -> Path:
    check_free(out)
    precision = (precision or run.target.precision).lower()
    if precision not in (FP32, INT8):
        raise InputError(f"there is no precision {precision!r}; choose {FP32} or {INT8}")
    trained, row = candidate.result is not None, run.row(candidate)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.settings["seed"])
        module = run.module(candidate.id, weights=trained)
    quantised, accuracies = in_precision(run, candidate, module, precision, data)
    facts: dict[str, Any] = _facts(candidate.network, trained, run.credit(candidate)) | {
        **accuracies,
        **(int8_costs(candidate.network).counted() if quantised else {}),
        "precision": precision,
        "epochs": row["epochs"],
        "method": run.method(candidate) or None,
        **{key: run.settings.get(key) for key in ("teacher", "split_seed", "data_digest")},
        "caveats": run.settings.get("caveats", []),
        "uneven": run.shows_balanced,
        "packed": run.is_packed(candidate) and trained,
        "data": run.settings.get("data_name"),
        "images": run.settings.get("images"),
    }
    if precision == run.target.precision:  # or else the run's timings are of another file
        facts |= {key: row[key] for key in _TIMINGS}
        facts |= {"target": str(run.target), "hardware": run.hardware}
        facts["over_budget"] = row["over_budget"]
    if facts["test_accuracy"] is not None:
        facts["test_interval"] = confidence_interval(
            facts["test_accuracy"], facts["images"]["test"]
        )
    files = _files(module, facts, run.settings.get("class_names"), trained, quantised)
    return write_folder(out, files.items())


def export_found(found: Found, name: str, out: Path) -> Path:
    """A network that no run has measured, with the weights that it came with."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        module = NetworkModule(found.network)
    if found.weights:
        module.load_state_dict(found.weights, strict=False)
    facts = _facts(found.network, found.trained, (found.credit or name) if found.weights else None)
    return write_folder(out, _files(module, facts, None, bool(found.weights)).items())


def _files(
    module: NetworkModule,
    facts: dict[str, Any],
    class_names: list[str] | None,
    has_weights: bool,
    quantised: bytes | None = None,
) -> dict[str, bytes]:
    network, weights = module.network, module.state_dict()
    plain = to_onnx(network, weights).SerializeToString()
    stored = pack(weights) if facts["packed"] else save(weights)
    facts = facts | {
        "safetensors_bytes": len(stored),
        "onnx_bytes": len(quantised or plain),
        "classes": class_names or [*map(str, range(network.classes))],
    }
    templates = Environment(
        loader=PackageLoader("nas.exports"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.globals["has_weights"] = has_weights
    templates.filters |= {
        "count": format_count,
        "bytes": lambda amount: format_amount("weight_bytes", amount),
        "shape": format_shape,
        "percent": "{:.1%}".format,
        "plain": _markdown_text,
        "counted": counted_blocks,
    }
    source = templates.get_template("model.py.jinja").render(
        facts,
        class_list=_class_list(facts["classes"], named=bool(class_names)),
        definitions=to_source(network),
        fit_image=getsource(fit_image),
        unpack=getsource(unpack),
    )
    return {
        "model.py": source.encode(),
        "model.safetensors": stored,
        "model.onnx": quantised or plain,
        **({"model.fp32.onnx": plain} if quantised else {}),
        "model.json": json.dumps(facts, indent=2).encode(),
        "network.json": to_json(network).encode(),
        "README.md": templates.get_template("card.md.jinja").render(facts).encode(),
    }


def _facts(network: Network, trained: bool, credit: str | None) -> dict[str, Any]:
    accuracies = (
        "val_accuracy",
        "test_accuracy",
        "test_balanced_accuracy",
        "float_test_accuracy",
        "test_interval",
    )
    return describe(network) | {
        "trained": trained,
        "weights_from": credit or None,
        **dict.fromkeys((*accuracies, *_TIMINGS, "target", "hardware", "epochs", "data", "images")),
        **dict.fromkeys(("method", "teacher")),
        "caveats": [],
        "packed": False,
        "uneven": False,
        "precision": FP32,
        "over_budget": False,
    }


def _class_list(classes: list[str], named: bool) -> str:
    if not named:
        return f"[str(number) for number in range({len(classes)})]"
    lines = pformat(classes, width=96, compact=True)[1:-1].splitlines()
    return "[\n" + "\n".join(f"    {line.removeprefix(' ')}" for line in lines) + ",\n]"


def _markdown_text(text: str) -> str:
    """Character references, which no Markdown dialect reads as markup."""
    plain = (
        char if char.isalnum() or char in " -/," else f"&#{ord(char)};" for char in printable(text)
    )
    return "".join(plain)
