"""What each command does with its options."""

import csv as csv_module
import json as json_module
import sys
from collections.abc import Sequence
from contextlib import suppress
from math import log10
from typing import Any

import nas
from nas.budgets.units import COUNTED, ENERGY, LATENCY, format_cost, format_count, format_shape
from nas.cli.output import print_json, print_summary, print_table, print_text
from nas.models.networks import find_run
from nas.models.spaces import FORMS
from nas.reports.inspection import describe_references
from nas.reports.spaces import describe_space
from nas.reports.summary import summarize
from nas.reports.tables import Table, profile_table, reference_table, stage_table
from nas.runs.run import COLUMNS, Run
from search_spaces.errors import InputError
from search_spaces.spaces.catalogue import SPACES


def search(json: bool, dry_run: bool, decisions: Sequence[str] = (), **options: Any) -> None:
    options["decisions"] = _narrowing(decisions)
    if not dry_run:
        _report(nas.search(**options), json, every_candidate=False)
    elif json:
        print_json(nas.plan(**options))
    else:  # the plan is the result here, so it goes to stdout
        planned = nas.plan(**options)
        if planned["start"]:
            print_text(f"It would start from {planned['start']}.")
        for line in planned["description"]:
            print_text(line)


def explore(json: bool, decisions: Sequence[str] = (), **options: Any) -> None:
    found = nas.explore(decisions=_narrowing(decisions), **options)
    _report(found.run, json, every_candidate=False)


def dashboard(
    runs: list[str], json: bool, port: int | None = None, html: str | None = None
) -> None:
    if html is not None:
        if port is not None:
            raise InputError("give --port or --html, not both")
        file = nas.write_dashboard(runs, html)
        print_json({"html": str(file)}) if json else print_text(f"Wrote {file}")
        return
    from nas.dashboard.server import open_server

    with open_server(runs, port or 0) as server, suppress(KeyboardInterrupt):
        print_json({"url": server.url}) if json else print_text(f"{server.url} (Ctrl-C stops it)")
        sys.stdout.flush()
        server.serve_forever()


def train(network: str, json: bool, **options: Any) -> None:
    _report(nas.train(network, **options), json, every_candidate=False)


def compress(model: str, json: bool, **options: Any) -> None:
    _report(nas.compress(model, **options), json, every_candidate=False)


def show(run: str, json: bool, csv: bool) -> None:
    opened = nas.open_run(run)
    if csv and not json:
        writer = csv_module.DictWriter(sys.stdout, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(map(opened.row, opened.records))
    else:
        _report(opened, json, every_candidate=True)


def export(network: str, out: str, json: bool, **options: Any) -> None:
    folder = nas.export(network, out, **options)
    files = sorted(file.name for file in folder.iterdir())
    facts = json_module.loads((folder / "model.json").read_bytes())
    random = not facts["trained"]
    if run := find_run(network):
        facts = run.row(run.pick(options.get("pick")))
        network = f"#{facts['id']}"
    if json:
        print_json({"out": str(folder), "files": files, **facts})
    else:
        state = " (untrained: its weights are random)" if random else ""
        state += " (measured over the budget)" if facts["over_budget"] else ""
        print_text(f"Exported {network}{state} to {folder}: {', '.join(files)}")


def evaluate(run: str, json: bool, **options: Any) -> None:
    result = nas.open_run(run).evaluate(**options)
    if json:
        print_json(result)
        return
    low, high = result["interval"]
    print_text(
        f"#{result['id']}: {result['accuracy']:.1%} accuracy (95% interval {low:.1%} to {high:.1%})"
        f" on {result['images']:,} {'test images' if result['split'] == 'test' else 'images'}."
        f" Balanced accuracy: {result['balanced_accuracy']:.1%}."
    )
    for note in result["notes"]:
        print_text(note)
    rows = [[name, f"{recall:.1%}", ""] for name, recall in result["recall"].items()]
    print_table(Table("By class", ["Class", "Recall", ""], rows))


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
            if words := [f"{format_cost(key, one)} {how}" for how, one in figures.items() if one]:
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
            print_text(
                f"Copy {folder} to the device, and run `python run.py` in it. "
                f"Bring {timings.name} back, then:"
            )
            print_text(f"  {back}")
    elif measured:
        _refuse(options, ("target", "time", "out"), "verifying a run")
        _report(nas.verify(measured, options.get("timings")), json, every_candidate=False)
    elif "timings" in options and "out" not in options:
        raise InputError("give --out FILE, to keep the profile that is fitted to these timings")
    else:
        found = nas.profile(quiet=quiet, **options)
        if json:
            print_json(found.summary() | {"out": options.get("out")})
        else:
            print_table(profile_table(found))
            print_text(
                f"Repeated timings differ by {found.noise:.1%}."
                if found.noise is not None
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
    for one in map(describe_space, opened):
        macs, params = (" to ".join(map(format_count, one[key])) for key in ("macs", "params"))
        size = f"{one['size']:,}" if one["size"] < 10**7 else f"10^{log10(one['size']):.0f}"
        title = (
            f"{one['name']}: {len(one['decisions'])} decisions, {size} combinations, "
            f"{macs} MACs, {params} params"
        )
        rows = [[name, _listed(options)] for name, options in one["patterns"].items()]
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


def _listed(options: list[Any]) -> str:
    words = [str(option).lower() for option in options]
    return ", ".join(
        words if len(words) < 13 else [*words[:3], f"... ({len(words)} steps)", words[-1]]
    )


def _report(run: Run, json: bool, *, every_candidate: bool) -> None:
    if json:
        print_json(run.summary())
        return
    print_summary(summarize(run, every_candidate=every_candidate))
    if run.folder.report_file.exists():
        print()
        print_text(f"Report: {run.folder.report_file}")


COMMANDS: dict[str, Any] = {
    command.__name__: command
    for group in (
        (search, compress, train, explore),
        (show, dashboard, evaluate, export),
        (inspect, profile, spaces),
    )
    for command in group
}
