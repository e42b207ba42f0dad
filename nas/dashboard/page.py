"""The page: one file, with its scripts and its data inside."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from nas.dashboard.content import candidate_details, most_wanted, run_content, run_names
from nas.files import PathLike, write_atomically
from nas.runs.results import Results
from search_spaces.errors import InputError

MAX_RUNS = 12


_WEB = Path(__file__).parent / "web"
_SCRIPTS = "elements formats charts front diagram detail table checks exploration main"


def write_page(runs: Sequence[PathLike], file: Path) -> Path:
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the page's file must end in .html, unlike {file}")
    if file.exists() and not _is_dashboard(file):
        raise InputError(f"{file} exists and is not a dashboard; choose another --html")
    page = offline_page(open_runs(runs))
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, page)
    return file


def _is_dashboard(file: Path) -> bool:
    with file.open("rb") as page:
        return " · nas</title>\n<style>".encode() in page.read(8192)


def write_report(run: Results) -> None:
    write_atomically(run.folder.report_file, offline_page([run]))


def open_runs(runs: Sequence[PathLike]) -> list[Results]:
    if not 0 < len(runs) <= MAX_RUNS:
        raise InputError(f"a dashboard shows 1 to {MAX_RUNS} runs")
    return [Results(path) for path in runs]


def offline_page(runs: Sequence[Results]) -> bytes:
    contents = [
        run_content(run, name) | {"details": candidate_details(run, most_wanted(run))}
        for run, name in zip(runs, run_names([one.path for one in runs]), strict=True)
    ]
    return render({"runs": contents, "version": None})


def render(state: dict[str, Any]) -> bytes:
    """A state with a version makes a page that asks its server for newer ones."""
    templates = Environment(
        loader=PackageLoader("nas.dashboard", "web"), undefined=StrictUndefined, autoescape=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    plotly = find_spec("plotly")  # importing it would take longer than all the rest
    assert plotly and plotly.origin
    library = Path(plotly.origin).parent / "package_data/plotly.min.js"
    scripts = [library, *(_WEB / f"{name}.js" for name in _SCRIPTS.split())]
    page = templates.get_template("page.html").render(
        state=state,
        style=(_WEB / "style.css").read_text(encoding="utf-8"),
        scripts=[one.read_text(encoding="utf-8") for one in scripts],
    )
    return page.encode(errors="replace")  # a folder's name need not be valid text
