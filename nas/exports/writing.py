"""Writing an export folder."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from safetensors.torch import save

from evaluators.compression.packing import pack
from evaluators.data.dataset import load_dataset
from evaluators.data.provenance import Provenance
from evaluators.hardware.random_weights import noise_pixels
from evaluators.hardware.target import FP32, INT8, ONNX
from evaluators.model import Model
from evaluators.runtimes import RUNTIMES
from nas.budgets.units import format_amount, format_count, format_shape
from nas.exports.module import model_source, plain_module
from nas.files import check_free, write_folder
from nas.models.loader import PROVENANCE_FILE, LoadedModel, run_provenance
from nas.models.names import NETWORK_FILE
from nas.progress import printable
from nas.reports.inspection import describe
from nas.reports.tables import counted_blocks
from nas.runs.candidate import Candidate, Evaluation
from nas.runs.results import Results
from search_spaces.errors import InputError
from search_spaces.graph.serialization import to_json

_TIMINGS = ("latency_ms", "p95_ms", "predicted_latency_ms", "energy_mj", "predicted_energy_mj")
# This is model.json for a network that no run has measured.
_UNMEASURED: dict[str, Any] = {
    **dict.fromkeys(("val_accuracy", "test_accuracy", "test_balanced_accuracy", "test_interval")),
    **dict.fromkeys(("float_test_accuracy", *_TIMINGS, "target", "hardware", "epochs", "data")),
    **dict.fromkeys(("images", "method", "teacher")),
    "packed": False,
    "uneven": False,
    "precision": FP32,
    "over_budget": False,
}


def export_pick(
    run: Results, candidate: Candidate, out: Path, precision: str | None, data: Any
) -> Path:
    check_free(out)
    settings, row, network = run.settings, run.row(candidate), candidate.network
    precision = (precision or run.target.precision).lower()
    if precision not in (FP32, INT8):
        raise InputError(f"there is no precision {precision!r}; choose {FP32} or {INT8}")
    result, quantized = candidate.result, None
    model = run.model(candidate) if result else _filled(Model(network, {}), settings.seed)
    if precision == INT8 and result is None:
        quantized = RUNTIMES[ONNX].convert(*model, INT8, noise_pixels(4, network.input))
    elif result and precision != run.target.precision:
        result, quantized = _in_other_precision(run, model, result, data)
    elif precision == INT8:
        quantized = run.quantized(candidate)
    card = _UNMEASURED | describe(network) | RUNTIMES[ONNX].costs(network, precision).counted()
    card |= {
        "trained": result is not None,
        "weights_from": candidate.origin.credit or None,
        "precision": precision,
        "epochs": row["epochs"],
        "method": candidate.origin.method or None,
        "teacher": settings.teacher,
        "split_seed": settings.split_seed,
        "data_digest": settings.data_digest,
        "caveats": settings.caveats,
        "uneven": len(run.shown_metrics) > 1,
        "packed": candidate.origin.is_packed and result is not None,
        "data": settings.data_name if settings.images else None,
        "images": settings.images or None,
        "classes": settings.class_names,
        "preprocessing": settings.preprocessing,
    }
    if result:
        card |= run.metric_columns(result.val, result.test)
        card |= {f"float_test_{name}": value for name, value in result.float_test.items()}
        card["test_interval"] = run.test_interval(result)
    if precision == run.target.precision:  # Otherwise the run's timings are of another file.
        card |= {key: row[key] for key in (*_TIMINGS, "over_budget")}
        card |= {"target": str(run.target), "hardware": run.state.hardware}
    seen = run_provenance(run) if result else None
    return write_folder(out, _files(model, card, result is not None, seen, quantized).items())


def export_model(loaded: LoadedModel, model: Model, out: Path) -> Path:
    """Exports a network that no run has measured, with the weights that it came with."""
    card = _UNMEASURED | describe(model.network)
    card |= {
        "trained": loaded.trained,
        "weights_from": loaded.credit if model.weights else None,
        "caveats": list(loaded.caveats),
        "classes": loaded.classes,
        "preprocessing": loaded.preprocessing,
    }
    files = _files(_filled(model, seed=0), card, bool(model.weights), loaded.provenance)
    return write_folder(out, files.items())


def _filled(model: Model, seed: int) -> Model:
    """Gives random weights to the layers that have none."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Model(model.network, plain_module(model.network, model.weights).state_dict())


def _in_other_precision(
    run: Results, model: Model, result: Evaluation, location: Any
) -> tuple[Evaluation, bytes | None]:
    """Returns the results in the precision that the target does not have, and any int8 file."""
    if run.target.precision == INT8:
        return replace(result, val={}, test=result.float_test, float_test={}), None
    settings, runtime, shape = run.settings, RUNTIMES[ONNX], model.network.input
    source = settings.data_source(location)
    if source.location is None:
        raise InputError(f"quantising needs the images of {run.path}; give them with --data")
    data = load_dataset(
        source, settings.split_seed, shape, run.folder.read_split(), **settings.preprocessing
    )
    if data.digest != settings.data_digest:
        raise InputError(
            f"quantising needs the images that {run.path} was trained on, and these differ; give "
            "those with --data"
        )
    file = runtime.convert(*model, INT8, data.train.pixels)
    val, test = (
        run.task.assess(runtime.outputs(file, pixels), labels, len(data.classes)).metrics
        for pixels, labels in ((data.val.pixels, data.val.labels), data.test.exact(shape))
    )
    return replace(
        result, val=val, test=test, float_test=result.test, test_images=len(data.test)
    ), file


def _files(
    model: Model,
    card: Mapping[str, Any],
    has_weights: bool,
    seen: Provenance | None,
    quantized: bytes | None = None,
) -> dict[str, bytes]:
    network, names = model.network, card["classes"]
    in_float = RUNTIMES[ONNX].convert(*model, FP32, noise_pixels(1, network.input))
    stored = pack(model.weights) if card["packed"] else save(model.weights)
    card = {
        **card,
        "safetensors_bytes": len(stored),
        "onnx_bytes": len(quantized or in_float),
        "classes": names or [*map(str, range(network.classes))],
    }
    source = model_source(
        network,
        names,
        has_weights=has_weights,
        packed=card["packed"],
        preprocessing=card["preprocessing"],
    )
    return {
        "model.py": source.encode(),
        "model.safetensors": stored,
        "model.onnx": quantized or in_float,
        **({"model.fp32.onnx": in_float} if quantized else {}),
        "model.json": json.dumps(card, indent=2).encode(),
        NETWORK_FILE: to_json(network).encode(),
        **({PROVENANCE_FILE: seen.to_bytes()} if seen else {}),
        "README.md": _model_card(card, has_weights).encode(),
    }


def _model_card(card: Mapping[str, Any], has_weights: bool) -> str:
    templates = Environment(
        loader=PackageLoader("nas.exports"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.filters |= {
        "count": format_count,
        "bytes": lambda amount: format_amount("weight_bytes", amount),
        "shape": format_shape,
        "percent": "{:.1%}".format,
        "plain": _markdown_text,
        "counted": counted_blocks,
    }
    return templates.get_template("card.md.jinja").render(card, has_weights=has_weights)


def _markdown_text(text: str) -> str:
    """Uses character references, which no Markdown dialect reads as markup."""
    return "".join(c if c.isalnum() or c in " -/," else f"&#{ord(c)};" for c in printable(text))
