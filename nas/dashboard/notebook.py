"""A run as a notebook shows it."""

from html import escape
from typing import Any

from nas.dashboard.figure import front_figure
from nas.reports.tables import candidate_table
from nas.runs.results import Results


def notebook_view(run: Results) -> dict[str, Any]:
    """Returns the front by MIME type: as a chart, and as a table where plotly cannot be drawn.

    Neither loads anything from another host.
    """
    table = candidate_table("The front", run, run.front)
    rows = [
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, part in (("th", [table.header]), ("td", table.rows))
        for row in part
    ]
    chart = front_figure(run).to_dict() | {"config": {"showSendToCloud": False}}
    return {
        "application/vnd.plotly.v1+json": chart,
        "text/html": f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>",
    }
