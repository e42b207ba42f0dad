"""A run that started from trained models, in words: before and after, and what won."""

from evaluators.compression.names import PLAIN
from evaluators.hardware.target import INT8
from nas.budgets.units import COUNTED, LATENCY, METRICS, format_amount, format_shape
from nas.reports.tables import PREDICTED, Table, shown_cost, shown_share
from nas.runs.run import Run
from nas.runs.uncertainty import ties


def before_and_after(run: Run) -> list[Table]:
    best = run.pick("best")
    before, after = run.origin(best) or {}, run.row(best)
    if "val_accuracy" not in before:  # it is measured last
        return []
    measured = before[LATENCY] if before["hardware"] == run.hardware else None
    latency = measured or before["predicted_latency_ms"]
    guessed = PREDICTED * (not measured or best.is_predicted(LATENCY))
    remarks = [", briefly fine-tuned" * before["fine_tuned"]]
    remarks.append(", accuracies before quantising" * (run.target.precision == INT8))
    accuracies = [f"{part}_{run.objective.replace(' ', '_')}" for part in ("val", "test")]
    ratios = [getattr(best.costs, metric) / before[metric] for metric in COUNTED]
    rows = [
        [
            "Before",
            format_shape(before["input"]),
            *(format_amount(metric, before[metric]) for metric in COUNTED),
            PREDICTED * (not measured) + format_amount(LATENCY, latency) if latency else "-",
            *(shown_share(before[key]) for key in accuracies),
            "".join([str(best.choices["source"]), *remarks]),
        ],
        [
            "After",
            format_shape(best.network.input),
            *(shown_cost(best, metric) for metric in (*COUNTED, LATENCY)),
            *(shown_share(after[key]) for key in accuracies),
            f"#{best.id}, {run.method(best)}",
        ],
        [
            "Change",
            "",
            *(f"x{ratio:.2f}" for ratio in ratios),
            f"{guessed}x{best.costs.latency_ms / latency:.2f}"
            if latency and best.costs.latency_ms
            else "-",
            *(
                f"{100 * (after[key] - before[key]):+.1f}" if after[key] else "-"
                for key in accuracies
            ),
            "",
        ],
    ]
    labels = [METRICS[metric].label for metric in (*COUNTED, LATENCY)]
    return [
        Table(
            "Before and after" + ", in balanced accuracy" * run.is_balanced,
            ["", "Input", *labels, "Val", "Test", ""],
            rows,
        )
    ]


def inheritance_findings(run: Run) -> list[str]:
    best, findings = run.pick("best"), []
    fitting = [one for one in run.records if one.result and not run.is_over_budget(one)]
    plain = [one for one in fitting if run.method(one) == PLAIN and one not in run.failed_on_device]
    if best in plain:
        rivals = "no changed network did better" if len(run.records) > 1 else "it fits the budget"
        findings.append(f"The plain {best.choices['source']} wins: {rivals}.")
    elif plain:
        rival = max(plain, key=lambda one: one.merit or 0)
        row = run.row(rival)
        is_tie = ties(rival.merit or 0, best.merit or 0, run.judged_images)
        findings.append(
            f"The plain {rival.choices['source']} fits at {row['resolution']} px: #{rival.id}, "
            f"with {rival.merit:.1%} {run.objective} on validation after "
            f"{row['epochs']:.1f} more epochs"
            f"{', a tie within the noise' * is_tie}."
        )
    if best.result and not best.result.images and len(best.finished) > 1:
        findings.append(
            "Further training did not improve best, so it keeps the weights it came with."
        )
    if run.is_packed(best):
        findings.append(
            "Its size is that of the exported model.safetensors. Once loaded, and in model.onnx, "
            "it is as large and as slow as a dense network."
        )
    findings.append(f"The weights come from {run.credit(best)}.")
    return findings
