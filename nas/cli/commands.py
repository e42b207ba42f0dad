"""What each command does with its options."""

import csv as csv_module
import json as json_module
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import log10
from typing import Any, NamedTuple

import nas
from nas.budgets.units import (
    COUNTED,
    ENERGY,
    LATENCY,
    format_cost,
    format_count,
    format_options,
    format_shape,
)
from nas.cli.output import print_json, print_summary, print_table, print_text
from nas.cli.predicting import evaluate, predict
from nas.files import PathLike
from nas.models.names import find_run
from nas.models.spaces import FORMS
from nas.options.declaration import MODEL_FORMS, SPACE_FORMS
from nas.reports.data import describe_labels
from nas.reports.inspection import describe_references
from nas.reports.json_summary import json_summary
from nas.reports.spaces import describe_space
from nas.reports.summary import summarize
from nas.reports.tables import Table, profile_table, reference_table, stage_table
from nas.runs.results import Results
from search_spaces.errors import InputError
from search_spaces.spaces.catalogue import SPACES

_MAX_LISTED = 40  # skipped files; --json has them all


def search(json: bool, dry_run: bool, decisions: Sequence[str] = (), **options: Any) -> None:
    options["decisions"] = _narrowing(decisions)
    if not dry_run:
        _report(nas.search(**options), json)
        return
    planned = nas.plan(**options)
    if json:
        print_json(planned)
        return
    if planned["start"]:  # The plan is the result here, so it goes to stdout.
        print_text(f"It would start from {planned['start']}.")
    for line in planned["description"]:
        print_text(line)


def explore(json: bool, decisions: Sequence[str] = (), **options: Any) -> None:
    _report(nas.explore(decisions=_narrowing(decisions), **options).run, json)


def data(json: bool, **options: Any) -> None:
    report = nas.data(**options)
    if json:
        print_json(report)
        return
    sizes = ", ".join(f"{len(paths):,} {name}" for name, paths in report["splits"].items())
    print_text(f"Task: {report['task']}. Images: {sizes}, held at {format_shape(report['input'])}.")
    for line in [*describe_labels({}, report["columns"]), *report["notes"]]:
        print_text(line)
    if report["unused_columns"]:
        print_text(f"Columns not used: {', '.join(report['unused_columns'])}.")
    rows = [[name, f"{count:,}", ""] for name, count in report["classes"].items()]
    print_table(Table(f"{len(rows):,} classes", ["Class", "Images", ""], rows))
    if skipped := report["skipped"]:
        rows = [[file["path"], file["reason"]] for file in skipped[:_MAX_LISTED]]
        more = f"; --json lists those past {_MAX_LISTED}" if len(skipped) > _MAX_LISTED else ""
        print_table(Table(f"{len(skipped):,} not used{more}", ["Path", "Reason"], rows))
    if "sheets" in options:
        print()
        print_text(f"Wrote the sheets to {options['sheets']}")


def dashboard(
    runs: list[str], json: bool, photos: bool, port: int | None = None, html: str | None = None
) -> None:
    if html is not None:
        if port is not None:
            raise InputError("give --port or --html, not both")
        file = nas.write_dashboard(runs, html, photos=photos)
        print_json({"html": str(file)}) if json else print_text(f"Wrote {file}")
        return
    from nas.dashboard.server import open_server

    with open_server(runs, port or 0) as server, suppress(KeyboardInterrupt):
        print_json({"url": server.url}) if json else print_text(f"{server.url} (Ctrl-C stops it)")
        sys.stdout.flush()
        for folder in server.awaited:
            print(f"{folder!r} is not a run yet. The page waits for a search.", file=sys.stderr)
        server.serve_forever()


def train(json: bool, **options: Any) -> None:
    _report(nas.train(**options), json)


def compress(json: bool, **options: Any) -> None:
    _report(nas.compress(**options), json)


def show(run: str, json: bool, csv: bool) -> None:
    if csv and not json:
        results = Results(run)
        writer = csv_module.DictWriter(sys.stdout, results.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(map(results.row, results.candidates))
    else:
        _report(run, json, every_candidate=True)


def export(network: str, out: str, json: bool, **options: Any) -> None:
    folder = nas.export(network, out, **options)
    files = sorted(file.name for file in folder.iterdir())
    figures = json_module.loads((folder / "model.json").read_bytes())
    remark = "" if figures["trained"] else " (untrained: its weights are random)"
    card = figures
    if run := find_run(network):
        figures = run.row(run.pick(options.get("pick")))
        network = f"#{figures['id']}"
    if json:
        print_json({"out": str(folder), "files": files, **figures, "formats": card["formats"]})
    else:
        remark += " (measured over the budget)" if figures["over_budget"] else ""
        print_text(f"Exported {network}{remark} to {folder}: {', '.join(files)}")
        for each in card["formats"].values():
            if each["precision"] == "int8" and "test_accuracy" in each:
                print_text(
                    f"{each['files'][0]} has {each['test_accuracy']:.1%} test accuracy in int8, "
                    f"against {card['float_test_accuracy']:.1%} in float."
                )


def inspect(json: bool, source: str | None = None, **options: Any) -> None:
    if source is None:
        if options:
            raise InputError(f"--{next(iter(options))} needs a NETWORK to apply to")
        references = describe_references()
        print_json({"references": references}) if json else print_table(reference_table(references))
        return
    description = nas.inspect(source, **options)
    if json:
        print_json(description)
        return
    shape, classes = format_shape(description["input"]), description["classes"]
    print_table(stage_table(f"{source}: {shape} input, {classes} classes", description))
    macs, params, weights, memory = (format_cost(metric, description[metric]) for metric in COUNTED)
    print_text(f"In all: {macs}, {params}, {weights} of weights, {memory} for activations.")
    if "target" in description:
        print_text(f"With {description['target']} on {description['hardware']}:")
        for key in (LATENCY, ENERGY):
            figures = {"measured": description[key], "predicted": description[f"predicted_{key}"]}
            figures["at the 95th percentile"] = description["p95_ms"] if key == LATENCY else None
            if words := [
                f"{format_cost(key, value)} {how}" for how, value in figures.items() if value
            ]:
                print_text(f"  {', '.join(words)}")


def profile(json: bool, quiet: bool, measured: str | None = None, **options: Any) -> None:
    if "kit" in options and "timings" not in options:
        _refuse(options, ("time", "out"), "writing a kit")
        folder = nas.write_kit(options["kit"], measured, target=options.get("target"), quiet=quiet)
        run, timings = f" {measured}" if measured else "", folder / "timings.csv"
        back = f"nas profile{run} --timings {timings}" + ("" if measured else " --out device.json")
        if json:
            print_json({"kit": str(folder)})
        else:
            how = f"Copy {folder} to the device, and run `python run.py` in it"
            if not (folder / "run.py").exists():
                how = f"Time each network in {folder} on the board, as rows of file,latency_ms"
            print_text(f"{how}. Bring {timings.name} back, then:")
            print_text(f"  {back}")
    elif measured:
        _refuse(options, ("target", "time"), "verifying a run")
        _report(nas.verify(measured, options.get("timings"), out=options.get("out")), json)
    elif "timings" in options and "out" not in options:
        raise InputError("give --out FILE, to keep the profile that is fitted to these timings")
    else:
        fitted = nas.profile(quiet=quiet, **options)
        if json:
            print_json(fitted.summary() | {"out": options.get("out")})
        else:
            print_table(profile_table(fitted))
            print_text(
                f"Repeated timings differ by {fitted.noise:.1%}."
                if fitted.noise is not None
                else "Each network was timed once, so the noise is unknown."
            )
            if "out" in options:
                print_text(f"Use it with: nas search --target {options['out']} --budget 5ms")


def _refuse(options: dict[str, Any], names: Sequence[str], purpose: str) -> None:
    if given := [name for name in names if name in options]:
        raise InputError(f"--{given[0]} has no meaning for {purpose}")


def spaces(
    json: bool, space: str | None = None, decisions: Sequence[str] = (), **task: Any
) -> None:
    narrowing = _narrowing(decisions)
    opened = [
        nas.open_space(name, decisions=narrowing, **task) for name in ([space] if space else SPACES)
    ]
    shape, classes = opened[0].task
    if json:
        print_json({"input": shape, "classes": classes, "spaces": [*map(describe_space, opened)]})
        return
    print_text(f"For {format_shape(shape)} images and {classes} classes.")
    for described in map(describe_space, opened):
        macs, params = (
            " to ".join(map(format_count, described[key])) for key in ("macs", "params")
        )
        size = (
            f"{described['size']:,}"
            if described["size"] < 10**7
            else f"10^{log10(described['size']):.0f}"
        )
        title = (
            f"{described['name']}: {len(described['decisions'])} decisions, {size} combinations, "
            f"{macs} MACs, {params} params"
        )
        rows = [[name, format_options(options)] for name, options in described["patterns"].items()]
        print_table(Table(title, ["Decision", "Options"], rows))
    if space is None:
        print()
        print_text(f"A space can also be {', '.join(FORMS[:-1])} or {FORMS[-1]}.")


def _narrowing(texts: Sequence[str]) -> dict[str, list[str]]:
    narrowing = {}
    for text in texts:
        name, _, options = text.partition("=")
        if not (name.strip() and options.strip()):
            raise InputError(f"cannot read --decision {text!r}; write it as in resolution=96,128")
        narrowing[name.strip()] = [option.strip(" []\"'") for option in options.split(",")]
    return narrowing


def _report(run: PathLike, json: bool, every_candidate: bool = False) -> None:
    results = Results(run)
    if json:
        print_json(json_summary(results))
        return
    print_summary(summarize(results, every_candidate=every_candidate))
    if results.folder.report_file.exists():
        print()
        print_text(f"Report: {results.folder.report_file}")


class Command(NamedTuple):
    purpose: str
    subject: tuple[str, str, str | None, str]  # its argument's name, metavar, count and help
    takes: tuple[Callable[..., Any], ...]  # The first runs it. Their keywords are its options.
    required: tuple[str, ...] = ()
    objects: tuple[str, str, str | None, str] | None = None  # a second argument, like `subject`


_NETWORK = f"a reference such as resnet50, a network.json, {MODEL_FORMS}"
_STUDY = ("study", "STUDY.toml", "?", "options in a file")
_RUN = ("run", "RUN", None, "a run's folder")
_TRAINED = ("model", "RUN|EXPORT", None, "a run's folder, or an export's")

COMMANDS = {
    "search": Command(
        "find and train networks within a budget; the same command again resumes",
        _STUDY,
        (search, nas.search),
    ),
    "data": Command(
        "show how data is read: its classes, columns, splits and skipped files",
        ("path", "PATH", None, "anything that --data takes"),
        (data, nas.data),
    ),
    "compress": Command(
        "prune, decompose or pack a trained network to a budget, and train it to recover",
        ("source", "MODEL", None, MODEL_FORMS),
        (compress, nas.compress),
        required=("budget",),
    ),
    "explore": Command(
        "compare spaces at matched cost, and find the decisions that matter",
        _STUDY,
        (explore, nas.explore),
    ),
    "dashboard": Command(
        "show runs in a browser, live", ("runs", "RUN", "+", "runs' folders"), (dashboard,)
    ),
    "show": Command("print a run's front and candidates", _RUN, (show,)),
    "train": Command(
        "train one network, or a run's pick for longer",
        ("source", "NETWORK", None, _NETWORK),
        (train, nas.train),
    ),
    "evaluate": Command(
        "measure a trained network, and list its mistakes and the labels that it doubts",
        _TRAINED,
        (evaluate, nas.evaluate),
    ),
    "predict": Command(
        "label new images with a trained network",
        _TRAINED,
        (predict, nas.predict),
        objects=("paths", "PATH", "+", "images, or folders of them"),
    ),
    "export": Command(
        "write a pick, or any network, as PyTorch source, weights and files for devices",
        ("network", "NETWORK", None, _NETWORK),
        (export, nas.export),
        required=("out",),
    ),
    "inspect": Command(
        "print a network's costs by stage",
        ("source", "NETWORK", "?", f"{_NETWORK} (default: list the references)"),
        (inspect, nas.inspect),
    ),
    "profile": Command(
        "fit a latency predictor to this machine or another device, or verify a run's networks",
        ("measured", "RUN", "?", "time this run's networks, not a sample"),
        (profile, nas.profile),
    ),
    "spaces": Command(
        "list the search spaces and their decisions",
        ("space", "SPACE", "?", f"{SPACE_FORMS} (default: all named ones)"),
        (spaces, nas.open_space),
    ),
}
