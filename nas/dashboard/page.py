"""The page: one file, with its scripts and its data inside."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from nas.dashboard.content import page_content
from nas.dashboard.details import candidate_details, leading_ids
from nas.dashboard.view import RunView, run_names
from nas.files import PathLike, write_atomically
from nas.reports.summary import quoted
from nas.runs.activity import LIVE, UNKNOWN, activity_of
from nas.runs.results import Results
from search_spaces.errors import InputError

MAX_RUNS = 12  # Each has a colour of its own.

_WEB = Path(__file__).parent / "web"
_SCRIPTS = ("elements", "charts", "front", "detail", "table", "main")


def write_page(runs: Sequence[PathLike], file: Path, photos: bool = False) -> Path:
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the page's file must end in .html, unlike {file}")
    if file.exists() and not _is_dashboard(file):
        raise InputError(f"{file} exists and is not a dashboard; choose another --html")
    page = render(_offline_state([Results(path) for path in run_paths(runs)], photos))
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, page)
    return file


def _is_dashboard(file: Path) -> bool:
    with file.open("rb") as page:
        return " · nas</title>\n<style>".encode() in page.read(8192)


def write_report(run: Results) -> None:
    """The report lies in its run's folder, so its commands follow it if that is moved."""
    folder = run.path.resolve()
    run = Results(folder)
    home = {"url": f"{folder.as_uri()}/", "shell": quoted(folder), "python": repr(str(folder))}
    write_atomically(run.folder.report_file, render(_offline_state([run]) | {"home": home}))


def run_paths(runs: Sequence[PathLike]) -> list[Path]:
    """Returns absolute paths, so that the page's commands work in any folder."""
    if not 0 < len(runs) <= MAX_RUNS:
        raise InputError(f"a dashboard shows 1 to {MAX_RUNS} runs")
    return [Path(path).resolve() for path in runs]


def _offline_state(runs: Sequence[Results], photos: bool = False) -> dict[str, Any]:
    views, details = [], dict[str, Any]()
    for number, name in enumerate(run_names([run.path for run in runs])):
        # A file cannot know whether a search that is running now still is when it is read.
        activity = activity_of(runs[number])
        activity = UNKNOWN if activity == LIVE else activity
        views.append(view := RunView(runs[number], activity, name, number, len(runs) > 1))
        details |= candidate_details(view, leading_ids(view))
        if photos and (best := view.run.best):
            from nas.dashboard.photos import photo_panels

            details[view.key(best)]["panels"] += photo_panels(view.run, best.id)
    return page_content(views) | {"details": details, "version": None}


def render(state: dict[str, Any]) -> bytes:
    """If the state has a version, the page asks its server for newer ones."""
    templates = Environment(
        loader=PackageLoader("nas.dashboard", "web"), undefined=StrictUndefined, autoescape=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    plotly = find_spec("plotly")  # Importing it would take longer than all the rest.
    assert plotly and plotly.origin
    library = Path(plotly.origin).parent / "package_data/plotly.min.js"
    scripts = [library, *(_WEB / f"{name}.js" for name in _SCRIPTS)]
    page = templates.get_template("page.html").render(
        state=state,
        style=(_WEB / "style.css").read_text(encoding="utf-8"),
        scripts=[script.read_text(encoding="utf-8") for script in scripts],
    )
    return page.encode(errors="replace")  # A folder's name need not be valid text.
