"""The manual's examples, with their times cut short."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from samples import CLASSES, picture

import nas
from nas.budgets.budget import Budget
from nas.cli.main import main
from nas.cli.parser import build_parser
from nas.options.declaration import OPTIONS
from nas.runs.results import Results

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("nas ")]


@pytest.fixture
def workplace(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "model", raising=False)  # Another test may have loaded one.
    brief = OPTIONS["time"]._replace(parse=lambda _: 3.0)
    monkeypatch.setattr("nas.options.declaration.OPTIONS", OPTIONS | {"time": brief})
    monkeypatch.setattr("nas.sources.samples._TIMED", 1)
    monkeypatch.setattr("nas.exploration.statistics.RESAMPLES", 20)
    shutil.copytree(photos, "photos")
    picture(0, np.random.default_rng(0)).save("new.jpg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for command in commands(page):
        if budgets := vars(build_parser().parse_args(command)).get("budget"):
            assert Budget.parse(budgets).limits
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]


def test_the_readme_leads_from_photos_to_a_prediction(workplace, monkeypatch):
    search, export, *_ = commands("README.md")
    assert main([*search, "--time", "3s"]) == main(export) == 0
    exec(blocks("README.md", "python")[0], names := {})
    del sys.modules["model"], sys.modules["model.model"]
    assert names["logits"].argmax() == 0


def test_the_tutorial_runs_as_written(workplace):
    shutil.copytree("photos/=green", "inbox")
    search, *others = commands("docs/tutorial.md")[1:]
    assert main(commands("docs/tutorial.md")[0]) == main([*search, "--time", "3s"]) == 0
    for command in others:
        if command[0] == "train":  # The reader has added photos by now.
            picture(0, np.random.default_rng(1)).save(f"photos/{CLASSES[0]}/added.png")
        if command[0] != "dashboard":  # It would serve for ever.
            assert main(command) == 0, command
    assert Results("runs/second").state.comparison
    names, plain = {}, {}
    for example, scope in zip(blocks("docs/tutorial.md", "python"), (names, plain), strict=True):
        exec(example, scope)
    del sys.modules["model"], sys.modules["model.model"]
    assert names["result"]["confidence"] == pytest.approx(float(plain["confidence"]), abs=1e-3)


def test_the_notebook_runs(workplace):
    cells = json.loads((ROOT / "docs/example.ipynb").read_bytes())["cells"]
    exec("\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "code"), names := {})
    assert names["predictions"][0]["label"] in names["run"].classes


@pytest.mark.parametrize("page", ["python", "data", "exploring"])
def test_python_examples_run(page, workplace):
    (example,) = blocks(f"docs/{page}.md", "python")
    exec(example, names := {})
    assert names["run"].best if "run" in names else Path("next.toml").exists()


def test_the_python_page_names_every_export():
    text = (ROOT / "docs/python.md").read_text("utf-8")
    assert [name for name in nas.__all__ if not re.search(rf"`(nas\.)?{name}`", text)] == []
