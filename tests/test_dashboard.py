import csv
import http.client
import io
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager
from random import Random

import pytest
from playwright.sync_api import expect, sync_playwright
from samples import NAS
from synthetic_run import synthetic_run

import nas
from nas.dashboard.content import candidate_details
from nas.dashboard.server import open_server
from nas.reports.confusion import confusion_view
from nas.runs.pareto import non_dominated
from nas.runs.results import Results

MARKUP = "<img src=x onerror=alert(1)><a href='x'>&amp;{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """It fails the test on any console error, dialog, or request to another place."""
    page, faults = browser.new_page(), []
    page.on("console", lambda one: one.type == "error" and faults.append(one.text))
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    own = ("file:", "data:", "blob:", "http://127.0.0.1:")
    page.on("request", lambda one: one.url.startswith(own) or faults.append(one.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    with synthetic_run(path := tmp_path_factory.mktemp("made") / "run") as add:
        add(200)
    return nas.open_run(path)


@contextmanager
def serving(*runs):
    with open_server(runs, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def click_point(page, candidate):
    page.locator("#front").scroll_into_view_if_needed()
    place = """([x, y]) => {
      const [{ xaxis, yaxis }, box] = [front._fullLayout, front.getBoundingClientRect()];
      return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
    }"""
    page.mouse.click(*page.evaluate(place, [candidate.costs.macs, candidate.val_score]))


def download(page):
    with page.expect_download() as caught:
        page.get_by_text("Download CSV").click()
    return list(csv.DictReader(io.StringIO(caught.value.path().read_text("utf-8-sig"))))


@pytest.mark.parametrize("objectives", [2, 3, 4])
def test_the_front_equals_brute_force(objectives):
    for seed in range(60):
        rng = Random(seed)
        points = [
            tuple(rng.randrange(2 + seed % 9) for _ in range(objectives)) for _ in range(seed)
        ]
        beaten = [
            any(
                other != one and all(a <= b for a, b in zip(other, one, strict=True))
                for other in points
            )
            for one in points
        ]
        assert sorted(non_dominated(points)) == [at for at, lost in enumerate(beaten) if not lost]


def test_a_networks_details_add_up_to_its_totals(run):
    best = Results(run).pick()
    detail = candidate_details(Results(run), [best.id])[best.id]
    blocks, confusion = detail["blocks"], detail["confusion"]
    assert sum(one["macs"] for one in blocks) == best.costs.macs
    assert max(one["memory"] for one in blocks) == best.costs.peak_memory_bytes
    assert sum(one["latency_share"] for one in blocks) == pytest.approx(1, abs=0.01)
    right = sum(row[at] for at, row in enumerate(confusion["counts"]))
    assert right / sum(confusion["images"]) == best.val_score
    epochs, losses = zip(*detail["loss"], strict=True)
    assert list(epochs) == sorted(epochs) and len(epochs) <= 96 and losses[-1] < losses[0]


def test_of_many_classes_the_worst_are_shown():
    counts = [*((at, at, 100 - at) for at in range(100)), *((at, 0, at) for at in range(1, 100))]
    shown = confusion_view(counts, [str(at) for at in range(100)])
    assert (shown["classes"][0], shown["recall"][0], shown["left_out"]) == ("76", 0.24, 76)


def test_a_real_runs_report_opens_offline(page, run):
    page.goto(Results(run).folder.report_file.as_uri())
    expect(page.locator("#details h3")).to_contain_text(f"#{run.best}")
    expect(page.locator("#details .confusion tbody tr")).to_have_count(3)
    expect(page.locator("#details")).to_contain_text(f"--pick {run.best} --out model")
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 380, "height": 700})
    expect(page.locator("#front .main-svg").first).to_have_attribute("width", re.compile(r"^3\d\d"))
    expect(page.locator("html")).to_have_js_property("scrollWidth", 380)


def test_clicking_sliding_comparing_and_the_table(page, made_up, tmp_path):
    page.goto(nas.write_dashboard(made_up, tmp_path / "page.html").as_uri())
    cheapest = Results(made_up).front[0]
    click_point(page, cheapest)
    expect(page.locator("#details h3")).to_contain_text(f"#{cheapest.id} ")
    page.get_by_role("button", name="Compare").click()

    page.locator("#budget").focus()
    for _ in range(4):
        page.keyboard.press("PageDown")
    within = Results(made_up).pick(page.locator("#budget-shown").inner_text())
    assert within.id not in (cheapest.id, made_up.best)
    expect(page.locator("#answer")).to_contain_text(f"#{within.id}:")
    expect(page.locator("#details h3")).to_contain_text([f"#{cheapest.id} ", f"#{within.id} "])

    page.locator("#filter").fill("val >= 70 macs<20M")
    page.get_by_role("button", name="Parameters").press("Enter")
    expect(page.get_by_role("button", name="Parameters")).to_be_focused()
    wanted = made_up.candidates.query("val_accuracy >= 0.7 and macs < 20e6").sort_values("params")
    assert [int(row["id"]) for row in download(page)] == list(wanted.id) != []
    expect(page.locator("#failures")).to_contain_text("diverged")


def test_the_page_follows_a_run_from_its_empty_start(page, tmp_path):
    with synthetic_run(tmp_path / "run") as add, serving(tmp_path / "run") as server:
        page.goto(server.url)
        expect(page.locator("#front-note")).to_contain_text("No candidates yet")
        add(2, accuracy=0.875)
        expect(page.locator("#answer")).to_contain_text("87.5%", timeout=15_000)
        expect(page.locator("#details .diagram")).to_be_visible()
        expect(page.locator("#status")).to_contain_text("live")
        page.goto("about:blank")


def test_names_stay_text(page, made_up, tmp_path):
    classes = [f"</script>{MARKUP}", "=1+1", "<!--<script>"]
    with synthetic_run(path := tmp_path / f"={MARKUP}", classes) as add:
        add(8)
    page.goto(nas.write_dashboard([path, made_up], tmp_path / "page.html").as_uri())
    expect(page.locator("#front .legend")).to_contain_text(path.name)
    page.locator("#picks button").first.click()
    expect(page.locator(".confusion tbody th")).to_contain_text(classes)
    assert page.locator("img, a").count() == 0
    assert {row["run"] for row in download(page)} == {f"'{path.name}", "run"}


def test_an_exploration_is_drawn(page, tmp_path, monkeypatch):
    monkeypatch.setattr("nas.sources.samples._TIMED", 3)
    monkeypatch.setattr("nas.exploration.statistics.RESAMPLES", 20)
    found = nas.explore(
        space=["plain", "mobile"],
        evaluator=lambda _, choices: 0.5 + 0.3 * (choices["downsampling"] == "late"),
        budget="5M-MACs",
        input="3x32x32",
        classes=4,
        trials=30,
        quiet=True,
        out=tmp_path,
    )
    page.goto(Results(found.run).folder.report_file.as_uri())
    page.get_by_role("button", name="mobile", exact=True).click()
    expect(page.locator("#explorations pre")).to_contain_text('"downsampling" = ["late"]')
    expect(page.locator("#explorations .js-plotly-plot")).to_have_count(5)


def test_the_server_serves_only_its_runs_and_only_to_localhost(made_up):
    def status(path, host="localhost:1", method="GET"):
        link = http.client.HTTPConnection(*server.server_address)
        link.request(method, path, headers={"Host": host})
        return link.getresponse().status

    before = {file: file.read_bytes() for file in made_up.path.iterdir()}
    with serving(made_up) as server:
        assert server.server_address[0] == "127.0.0.1"
        assert {status(path) for path in ("/", "/state", "/runs/0/200")} == {200}
        others = (
            "/settings.json",
            "/../run/record.sqlite",
            "/runs/1/1",
            "/runs/0/201",
            "/runs/0/..",
        )
        assert {status(path) for path in others} == {404}
        foreign = ("example.com", "localhost.example.com", "127.0.0.1@example.com", "")
        assert {status(path, host) for path in ("/", "/state") for host in foreign} == {403}
        assert status("/", method="POST") == 501
        with pytest.raises(nas.InputError, match="another --port"):
            open_server([made_up], server.server_address[1])
    assert before == {file: file.read_bytes() for file in made_up.path.iterdir()}


def test_the_command_prints_its_address(made_up):
    with subprocess.Popen([*NAS, "dashboard", made_up.path], stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        process.terminate()
    assert line.startswith(b"http://127.0.0.1:")
