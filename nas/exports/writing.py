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
from nas.budgets.units import format_amount, format_count, format_shape
from nas.runs.record import Candidate
from nas.runs.run import Run
from nas.study.progress import printable
from search_spaces.backends.module import Normalize
from search_spaces.backends.onnx import to_onnx
from search_spaces.backends.source import to_source
from search_spaces.errors import InputError
from search_spaces.graph.serialization import to_json


def export(run: Run, candidate: Candidate, out: Path) -> Path:
    """The folder appears whole or not at all, and never replaces anything."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not empty; remove it, or choose another --out")
    files = _files(run, candidate)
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


def _files(run: Run, candidate: Candidate) -> dict[str, bytes]:
    network, trained = candidate.network, candidate.result is not None
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.settings["seed"])
        weights = run.module(candidate.id, weights=trained).state_dict()
    facts = _facts(run, candidate)
    templates = Environment(
        loader=PackageLoader("nas.exports"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.filters |= {
        "count": format_count,
        "bytes": lambda amount: format_amount("bytes", amount),
        "shape": format_shape,
        "percent": "{:.1%}".format,
        "plain": _markdown_text,
    }
    source = templates.get_template("model.py.jinja").render(
        facts,
        class_list=_class_list(facts["classes"], named="class_names" in run.settings),
        normalize=getsource(Normalize),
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


def _facts(run: Run, candidate: Candidate) -> dict[str, Any]:
    row = run.row(candidate)
    numbered = [str(number) for number in range(candidate.network.classes)]
    return describe(candidate.network) | {
        "classes": run.settings.get("class_names", numbered),
        "trained": candidate.result is not None,
        **{key: row[key] for key in ("latency_ms", "epochs", "val_accuracy", "test_accuracy")},
        "test_interval": run.test_interval(candidate),
        "data": run.settings.get("data_name"),
        "images": run.settings.get("images"),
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
