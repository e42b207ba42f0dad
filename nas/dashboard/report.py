"""`report.html`: one file that needs no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from nas.analysis.summary import summarize
from nas.dashboard.figure import front_figure
from nas.runs.folder import write_atomically
from nas.runs.run import Run

# By default plotly offers a button that uploads the chart.
_CONFIG = {"showSendToCloud": False, "displaylogo": False, "responsive": True}


def write_report(run: Run) -> None:
    templates = Environment(
        loader=PackageLoader("nas.dashboard"), undefined=StrictUndefined, autoescape=True
    )
    chart = ""
    if run.front_records:
        chart = front_figure(run).to_html(config=_CONFIG, full_html=False, default_height=460)
    page = templates.get_template("report.html").render(
        summary=summarize(run, every_candidate=True), chart=chart
    )
    write_atomically(run.folder.report_file, page.encode())
