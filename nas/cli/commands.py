"""What each command does with its options."""

import csv as csv_module
import sys
from typing import Any

import nas
from nas.analysis.inspection import IMAGENET
from nas.analysis.spaces import describe_spaces
from nas.analysis.summary import summarize
from nas.analysis.tables import Table, stage_table
from nas.budgets.units import METRICS, format_cost, format_count, format_shape, parse_shape
from nas.cli.output import print_json, print_summary, print_table, print_text
from nas.runs.run import COLUMNS, Run
from nas.study.settings import MOST_CLASSES, check_range
from search_spaces.spaces.space import Task


def search(json: bool, dry_run: bool, **options: Any) -> None:
    if not dry_run:
        _report(nas.search(**options), json, every_candidate=False)
    elif json:
        print_json(nas.plan(**options))
    else:  # the plan is the result here, so it goes to stdout
        planned = nas.plan(**options)
        for line in planned["description"]:
            print_text(line)


def train(network: str, json: bool, **options: Any) -> None:
    _report(nas.train(network, **options), json, every_candidate=False)


def show(run: str, json: bool, csv: bool) -> None:
    opened = nas.open_run(run)
    if csv and not json:
        writer = csv_module.DictWriter(sys.stdout, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(map(opened.row, opened.records))
    else:
        _report(opened, json, every_candidate=True)


def export(run: str, out: str, json: bool, pick: str | None = None) -> None:
    opened = nas.open_run(run)
    folder, chosen = opened.export(out, pick), opened.pick(pick)
    files = sorted(file.name for file in folder.iterdir())
    if json:
        print_json({"out": str(folder), "files": files, **opened.row(chosen)})
    else:
        state = "" if chosen.result else " (untrained: its weights are random)"
        print_text(f"Exported #{chosen.id}{state} to {folder}: {', '.join(files)}")


def evaluate(run: str, json: bool, **options: Any) -> None:
    result = nas.open_run(run).evaluate(**options)
    if json:
        print_json(result)
        return
    low, high = result["interval"]
    print_text(
        f"#{result['id']}: {result['accuracy']:.1%} accuracy (95% interval {low:.1%} to {high:.1%})"
        f" on {result['images']:,} {'test images' if result['split'] == 'test' else 'images'}."
    )
    for note in result["notes"]:
        print_text(note)
    rows = [[name, f"{recall:.1%}", ""] for name, recall in result["recall"].items()]
    print_table(Table("By class", ["Class", "Recall", ""], rows))


def inspect(network: str, json: bool, **options: Any) -> None:
    description = nas.inspect(network, **options)
    if json:
        print_json(description)
        return
    shape, classes = format_shape(description["input"]), description["classes"]
    print_table(stage_table(f"{network}: {shape} input, {classes} classes", description))
    macs, params, weights, memory = (format_cost(metric, description[metric]) for metric in METRICS)
    print_text(f"In all: {macs}, {params}, {weights} of weights, {memory} for activations.")


def spaces(json: bool, input: str | None = None, classes: int = IMAGENET.classes) -> None:
    check_range("classes", classes, 2, MOST_CLASSES)
    task = Task(parse_shape(input) if input else IMAGENET.input, classes)
    described = describe_spaces(task)
    if json:
        print_json({"input": task.input, "classes": classes, "spaces": described})
        return
    for space in described:
        macs, params = (" to ".join(map(format_count, space[key])) for key in ("macs", "params"))
        title = (
            f"{space['name']}, for {format_shape(task.input)} and {classes} classes: "
            f"{len(space['decisions'])} decisions, {macs} MACs, {params} params"
        )
        rows = [[name, _listed(options)] for name, options in space["patterns"].items()]
        print_table(Table(title, ["Decision", "Options"], rows))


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
    for command in (search, show, train, evaluate, export, inspect, spaces)
}
