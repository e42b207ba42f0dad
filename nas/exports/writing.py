"""Writing an export folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from safetensors.torch import save

from evaluators.compression.packing import pack
from evaluators.data.provenance import Provenance
from evaluators.hardware.target import FP32, INT8, ONNX
from evaluators.model import Model
from evaluators.runtimes import RUNTIMES, runtime_of
from nas.budgets.units import format_amount, format_count, format_shape
from nas.exports.formats import (
    DEFAULT_MAX_LOSS,
    DeviceFile,
    TrainedPick,
    runtimes_for,
    unmeasured_file,
)
from nas.exports.module import model_source, plain_module
from nas.exports.reliability import measure_reliability
from nas.files import check_free, write_folder
from nas.models.loader import PROVENANCE_FILE, TESTED_FILE, LoadedModel, run_provenance
from nas.models.names import NETWORK_FILE
from nas.options.declaration import SIZE
from nas.progress import printable
from nas.reports.inspection import describe
from nas.reports.tables import counted_blocks
from nas.runs.candidate import Candidate
from nas.runs.results import Results
from search_spaces.errors import InputError
from search_spaces.graph.serialization import to_json

_TIMINGS = ("latency_ms", "p95_ms", "predicted_latency_ms", "energy_mj", "predicted_energy_mj")
_INPUT = "the whole image, resized with an antialiased bilinear filter; RGB or grey, in [0, 1]"
# This is model.json for a network that no run has measured.
_UNMEASURED: dict[str, Any] = {
    **dict.fromkeys(("val_accuracy", "test_accuracy", "test_balanced_accuracy", "test_interval")),
    **dict.fromkeys(("float_test_accuracy", *_TIMINGS, "target", "hardware", "epochs", "data")),
    **dict.fromkeys(("images", "method", "teacher", "temperature", "reliability")),
    "packed": False,
    "uneven": False,
    "precision": FP32,
    "over_budget": False,
}


def export_pick(
    run: Results,
    candidate: Candidate,
    out: Path,
    precision: str | None,
    data: Any,
    formats: Sequence[str] = (),
    max_loss: float | None = None,
) -> Path:
    check_free(out)
    settings, row, network = run.settings, run.row(candidate), candidate.network
    precision = (precision or run.target.precision).lower()
    if precision not in (FP32, INT8):
        raise InputError(f"there is no precision {precision!r}; choose {FP32} or {INT8}")
    target, is_own_precision = runtime_of(run.target), precision == run.target.precision
    runtimes = runtimes_for(formats, target if is_own_precision or not formats else None)
    result = candidate.result
    if result:
        pick = TrainedPick(run, candidate, data)
        model, converted = pick.model, [pick.file(runtime, precision) for runtime in runtimes]
        for file in converted:
            pick.check_loss(file, DEFAULT_MAX_LOSS if max_loss is None else max_loss)
        result = replace(
            result,
            val=dict(converted[0].val),
            test=dict(converted[0].test),
            float_test=dict(pick.float_test) if precision == INT8 else {},
            test_images=result.test_images or settings.images["test"],
        )
    else:
        model = _filled(Model(network, {}), settings.seed)
        converted = [unmeasured_file(runtime, model, precision) for runtime in runtimes]
    is_for_target = is_own_precision and (runtimes[0] is target or not formats)
    card = _UNMEASURED | describe(network) | runtimes[0].costs(network, precision).counted()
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
    if is_for_target:  # Otherwise the run's timings are of another file.
        card |= {key: row[key] for key in (*_TIMINGS, "over_budget")}
        card |= {"target": str(run.target), "hardware": run.state.hardware}
    seen, more_files = None, dict[str, bytes]()
    if result:
        figures, more_files = measure_reliability(run, candidate, data, converted[0])
        more_files[TESTED_FILE] = "\n".join(sorted(run.folder.read_tested())).encode()
        seen, card = run_provenance(run), card | figures
    max_bytes = None if card["packed"] else run.budget.limits.get(SIZE)
    files = _files(model, card, result is not None, seen, converted, max_bytes)
    return write_folder(out, (files | more_files).items())


def export_model(loaded: LoadedModel, model: Model, out: Path, formats: Sequence[str] = ()) -> Path:
    """Exports a network that no run has measured, with the weights that it came with."""
    runtimes, filled = runtimes_for(formats), _filled(model, seed=0)
    card = _UNMEASURED | describe(model.network) | runtimes[0].costs(model.network, FP32).counted()
    card |= {
        "trained": loaded.trained,
        "weights_from": loaded.credit if model.weights else None,
        "caveats": list(loaded.caveats),
        "classes": loaded.classes,
        "preprocessing": loaded.preprocessing,
    }
    converted = [unmeasured_file(runtime, filled) for runtime in runtimes]
    files = _files(filled, card, bool(model.weights), loaded.provenance, converted)
    return write_folder(out, files.items())


def _filled(model: Model, seed: int) -> Model:
    """Gives random weights to the layers that have none."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Model(model.network, plain_module(model.network, model.weights).state_dict())


def _files(
    model: Model,
    card: Mapping[str, Any],
    has_weights: bool,
    seen: Provenance | None,
    converted: Sequence[DeviceFile],
    max_bytes: float | None = None,
) -> dict[str, bytes]:
    network, names = model.network, card["classes"]
    stored = pack(model.weights) if card["packed"] else save(model.weights)
    card = {
        **card,
        "safetensors_bytes": len(stored),
        "classes": names or [*map(str, range(network.classes))],
    }
    device_files, card["formats"] = _device_files(model, card, converted, max_bytes)
    card["onnx_bytes"] = len(device_files["model.onnx"])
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
        **device_files,
        "model.json": json.dumps(card, indent=2).encode(),
        NETWORK_FILE: to_json(network).encode(),
        **({PROVENANCE_FILE: seen.to_bytes()} if seen else {}),
        "README.md": _model_card(card, has_weights).encode(),
    }


def _device_files(
    model: Model, card: Mapping[str, Any], converted: Sequence[DeviceFile], max_bytes: float | None
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Returns the files by name, and a description of each format. A float ONNX file is added."""
    network, onnx = model.network, RUNTIMES[ONNX]
    metadata = json.dumps(
        {"classes": card["classes"], "input": _INPUT, "preprocessing": card["preprocessing"]}
    )
    files: dict[str, bytes] = {}
    formats = {}
    if not any(file.runtime is onnx for file in converted):
        converted = [*converted, unmeasured_file(onnx, model)]
    for runtime, precision, content, _, test in converted:
        labelled = runtime.with_metadata(content, metadata)
        if max_bytes and len(content) <= max_bytes < len(labelled):
            labelled = content  # The budget has no room for these class names.
        own = runtime.export_files(labelled, network, precision)
        loaded = [name for name in own if Path(name).stem == "model"]
        formats[str(runtime.format)] = {
            "files": loaded,
            "precision": precision,
            "bytes": sum(len(own[name]) for name in loaded),
            **{f"test_{name}": value for name, value in test.items()},
        }
        files |= own
    if formats["onnx"]["precision"] == INT8:
        in_float = unmeasured_file(onnx, model).content
        files["model.fp32.onnx"] = onnx.with_metadata(in_float, metadata)
    return files, formats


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
