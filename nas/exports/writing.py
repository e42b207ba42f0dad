"""Writing an export folder."""

import json
import os
from inspect import getsource
from pathlib import Path
from pprint import pformat
from tempfile import TemporaryDirectory
from typing import Any

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from safetensors.torch import save

from evaluators.data.fitting import fit_image
from nas.analysis.inspection import describe
from nas.analysis.tables import counted_blocks
from nas.budgets.units import format_amount, format_count, format_shape
from nas.naming.networks import Found
from nas.runs.record import Candidate
from nas.runs.run import Run
from nas.study.progress import printable
from search_spaces.backends.module import NetworkModule
from search_spaces.backends.onnx import to_onnx
from search_spaces.backends.source import to_source
from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.graph.serialization import to_json


def export_pick(run: Run, candidate: Candidate, out: Path) -> Path:
    check_free(out)
    trained, row = candidate.result is not None, run.row(candidate)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.settings["seed"])
        module = run.module(candidate.id, weights=trained)
    facts = _facts(candidate.network, trained, run.settings.get("credit")) | {
        **{key: row[key] for key in ("latency_ms", "epochs", "val_accuracy", "test_accuracy")},
        "test_interval": run.test_interval(candidate),
        "data": run.settings.get("data_name"),
        "images": run.settings.get("images"),
    }
    return _write(_files(module, facts, run.settings.get("class_names"), trained), out)


def export_found(found: Found, name: str, out: Path) -> Path:
    """A network that no run has measured, with the weights that it came with."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        module = NetworkModule(found.network)
    if found.weights:
        module.load_state_dict(found.weights, strict=False)
    facts = _facts(found.network, found.trained, (found.credit or name) if found.weights else None)
    return _write(_files(module, facts, None, bool(found.weights)), out)


def check_free(out: Path) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not empty; remove it, or choose another --out")


def _write(files: dict[str, bytes], out: Path) -> Path:
    """The folder appears whole or not at all, and never replaces anything."""
    check_free(out)
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    home = out if out.exists() else out.absolute().parent
    with TemporaryDirectory(dir=home, prefix=".export-") as scratch:
        staged = Path(scratch, "export")
        staged.mkdir()
        for name, content in files.items():
            (staged / name).write_bytes(content)
        if home is out:  # an empty folder of the user's, perhaps the current one: keep it
            for name in files:
                os.rename(staged / name, out / name)
        else:
            staged.rename(out)
    return out


def _files(
    module: NetworkModule, facts: dict[str, Any], class_names: list[str] | None, has_weights: bool
) -> dict[str, bytes]:
    network, weights = module.network, module.state_dict()
    facts = facts | {"classes": class_names or [*map(str, range(network.classes))]}
    templates = Environment(
        loader=PackageLoader("nas.exports"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.globals["has_weights"] = has_weights
    templates.filters |= {
        "count": format_count,
        "bytes": lambda amount: format_amount("bytes", amount),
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
    )
    return {
        "model.py": source.encode(),
        "model.safetensors": save(weights),
        "model.onnx": to_onnx(network, weights).SerializeToString(),
        "model.json": json.dumps(facts, indent=2).encode(),
        "network.json": to_json(network).encode(),
        "README.md": templates.get_template("card.md.jinja").render(facts).encode(),
    }


def _facts(network: Network, trained: bool, credit: str | None) -> dict[str, Any]:
    unmeasured = ("latency_ms", "epochs", "val_accuracy", "test_accuracy", "test_interval")
    return describe(network) | {
        "trained": trained,
        "weights_from": credit or None,
        **dict.fromkeys((*unmeasured, "data", "images")),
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
