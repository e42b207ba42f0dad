# ruff: noqa: F811
import csv
import http.client
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import threading
from contextlib import contextmanager
from pathlib import Path
from random import Random

import pytest
from browser import browser, click_point, page  # noqa: F401
from playwright.sync_api import expect
from samples import NAS, residual_network
from synthetic_run import synthetic_run
from torch.nn import Conv2d

import nas
from evaluators.tasks import TASKS, Metric
from evaluators.tasks.classification import Classification
from nas.budgets.units import format_limit, parse_cost
from nas.cli.main import main
from nas.dashboard.content import page_content
from nas.dashboard.details import candidate_details
from nas.dashboard.page import write_report
from nas.dashboard.server import open_server
from nas.dashboard.view import RunView
from nas.runs.activity import activity_of
from nas.runs.candidate import TRIAL
from nas.runs.pareto import front_of, non_dominated
from nas.runs.results import Results

MARKUP = "<img src=x onerror=alert(1)><a href='x'>&amp;{{7*7}}"

# This holds a run open as a search does, and starts two trainings at once as its workers would.
STAND_IN = """
import pathlib, sys
from nas.runs.candidate import FINAL, Evaluation
from nas.runs.folder import RunFolder

with RunFolder(pathlib.Path(sys.argv[1])).amending() as record:
    record.state.finished = False
    record.save_state()
    for candidate in (1, 9):
        record.save_evaluation(Evaluation(100 + candidate, candidate, FINAL, 9000, 60, 0, ""))
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    with synthetic_run(path := tmp_path_factory.mktemp("made") / "run") as made:
        made.add(200)
    return nas.open_run(path)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Real runs of every kind, as the first release wrote them."""
    folder = tmp_path_factory.mktemp("format1")
    with tarfile.open(Path(__file__).parent / "stored/format1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@contextmanager
def serving(*runs):
    with open_server(runs, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def view_of(path):
    return RunView(run := Results(path), activity_of(run), "run")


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
                other != point and all(a <= b for a, b in zip(other, point, strict=True))
                for other in points
            )
            for point in points
        ]
        assert sorted(non_dominated(points)) == [at for at, lost in enumerate(beaten) if not lost]


def test_a_networks_stages_add_up_to_its_totals(run):
    best = Results(run).pick()
    (detail,) = candidate_details(view_of(run), [best.id]).values()
    stages, (curve, confusion, _) = detail["stages"]["bars"], detail["panels"]
    assert sum(stage["MACs"] for stage in stages) == best.costs.macs
    assert max(stage["RAM"] for stage in stages) == best.costs.peak_memory_bytes
    latency = sum(stage["Latency (ms)"] for stage in stages)
    assert latency == pytest.approx(best.costs.latency_ms, rel=0.001)
    right = sum(row[label] for label, row in enumerate(confusion["confusion"]["counts"]))
    assert right / sum(confusion["confusion"]["images"]) == best.val_score
    epochs, losses = (curve["figure"]["data"][0][axis] for axis in "xy")
    assert epochs == sorted(epochs) and len(epochs) <= 96 and losses[-1] < losses[0]


def test_every_stop_of_the_slider_is_what_pick_gives_for_its_text(made_up):
    results, costs = Results(made_up), page_content([view_of(made_up)])["costs"]
    assert len(costs) == 6
    for cost, content in costs.items():
        assert len(content["answers"]) > 3
        for answer in content["answers"]:
            assert f"0/{results.pick(answer['limit']).id}" == answer["key"]
        drawn = content["figure"]["data"][1]["customdata"]
        assert drawn == [f"0/{c.id}" for c in front_of(results.usable, [cost], results.budget)]
        picks = [results.pick(card["key"][2:]) for card in content["cards"]]
        assert all(getattr(tie.costs, cost) < getattr(picks[0].costs, cost) for tie in picks[1:])


def test_a_limit_is_written_with_enough_digits_to_part_close_costs():
    for metric, amount, below in [("macs", 8_171_001, 8_171_002), ("latency_ms", 0.10001, 0.1001)]:
        assert amount <= parse_cost(format_limit(metric, amount, below))[1] < below
    assert format_limit("macs", 8_171_001, 9e6) == "8.18M MACs"


def test_a_longer_training_that_did_worse_is_drawn_as_it_was(tmp_path):
    with synthetic_run(tmp_path) as made:
        made.add(2, result=0.5)
        made.train(1, 0.6, TRIAL, images=1000)
        made.train(2, 0.4, images=32_000)
        made.add(1, result=0.3)  # It trains only once.
    panels = {panel["title"]: panel for panel in page_content([view_of(tmp_path)])["checks"]}
    (points,) = panels["Trials against longer training"]["figure"]["data"]
    assert (points["x"], points["y"]) == ([0.6, 0.5], [0.5, 0.4])
    curve = candidate_details(view_of(tmp_path), [2])["0/2"]["panels"][0]
    assert curve["figure"]["data"][0]["x"][-1] == 32 and "after 5 epochs" in curve["note"]


def test_a_cut_lists_the_channels_that_went(stored, tmp_path):
    def channels(run):
        return [m.out_channels for m in nas.open_run(run).module().modules() if type(m) is Conv2d]

    options = {"data": stored / "photos", "epochs": 1, "method": "channels", "quiet": True}
    cut = nas.compress(stored / "train", budget="60K-MACs", out=tmp_path, **options)
    details = candidate_details(view_of(cut), [cut.best, -1])
    rows = details[f"0/{cut.best}"]["panels"][0]["table"]["rows"]
    pairs = zip(channels(stored / "train"), channels(cut), strict=True)
    assert [row[1:] for row in rows] == [[str(a), str(b)] for a, b in pairs if a != b] != []
    whole = sum(stage["MACs"] for stage in details["0/-1"]["stages"]["bars"])
    assert whole == nas.inspect(stored / "train")["macs"]


def test_an_unfinished_run_gets_no_verdict(stored, capsys):
    assert Results(stored / "interrupted").limit
    findings = json.dumps(page_content([view_of(stored / "interrupted")])["findings"])
    assert "the limit" not in findings and "nas train" not in findings.replace("nas train RUN", "")
    assert main(["show", str(stored / "interrupted-train")]) == 0
    shown = capsys.readouterr().out
    assert "it was stopped" in shown and "running" not in shown


def test_a_notebook_gets_the_front_without_any_script(made_up):
    shown, front = made_up._repr_mimebundle_(include=None), made_up.front
    chart = json.loads(json.dumps(shown["application/vnd.plotly.v1+json"]))
    assert chart["data"][1]["y"] == list(front.val_accuracy)
    assert chart["config"] == {"showSendToCloud": False}
    assert re.findall(r"<td>#(\d+)", shown["text/html"]) == [str(number) for number in front.id]


def test_an_interrupted_extension_leaves_no_report_of_the_finished_run(
    stored, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_report(Results(out := shutil.copytree(stored / "train", tmp_path / "run")))
    monkeypatch.chdir(stored)
    monkeypatch.setattr("nas.execution.executor.train", interrupt)
    with pytest.raises(KeyboardInterrupt):
        nas.train("tiny.py:net", data="photos", epochs=40, out=out, quiet=True)
    assert not (out / "report.html").exists() and activity_of(Results(out)) == "stopped"


def test_a_real_runs_report_opens_offline_and_follows_its_folder(page, run, tmp_path):
    moved = shutil.copytree(run.path, tmp_path / "it's moved")
    page.goto((moved / "report.html").as_uri())
    expect(page.locator("#details h3")).to_contain_text(f"#{run.best}")
    expect(page.locator("#details .confusion tbody tr")).to_have_count(3)
    export, python, _ = page.locator("#details pre").all_inner_texts()
    wanted = [str(moved), "--pick", str(run.best), "--out", f"exports/run-{run.best}"]
    assert shlex.split(export)[2:] == wanted and f'open_run("{moved}")' in python
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 380, "height": 700})
    expect(page.locator("#front .main-svg").first).to_have_attribute("width", re.compile(r"^3\d\d"))
    expect(page.locator("html")).to_have_js_property("scrollWidth", 380)


def test_clicking_sliding_typing_and_comparing(page, made_up, tmp_path):
    results, headings = Results(made_up), page.locator("#details h3")
    page.goto(nas.write_dashboard(made_up, tmp_path / "page.html").as_uri())
    page.locator("#slider").press("ArrowLeft")
    within = results.pick(page.locator("#limit").input_value())
    assert within is results.front[-2]
    expect(headings).to_contain_text(f"#{within.id} ")
    page.locator("#cost").select_option("energy_mj")
    expect(page.locator("#answer")).to_contain_text(f"#{made_up.best}:")
    expect(headings).to_contain_text(f"#{made_up.best} ")
    page.locator("#limit").fill("2.5 mJ")
    within = results.pick("2.5mJ")
    expect(page.locator("#answer")).to_contain_text(re.compile(f"#{within.id}:.* mJ"))
    expect(page.locator("#details pre").first).to_contain_text(f"--pick {within.id} ")

    page.get_by_role("button", name="Compare").click()
    page.locator("#cost").select_option("macs")
    cheapest = results.front[0]
    click_point(page, page.locator("#front"), cheapest.costs.macs, cheapest.val_score)
    page.reload()
    expect(headings).to_contain_text([f"#{within.id} ", f"#{cheapest.id} "])
    ratio = cheapest.costs.macs / within.costs.macs
    expect(page.locator("#details dl").last).to_contain_text(f"×{ratio:.2f}")
    keys = set(page.locator("#details .key span").all_inner_texts())
    assert len({key[0] for key in keys}) == len({key[1:] for key in keys}) == len(keys)
    longest = page.locator('#details td.meter:nth-child(2)[style$=": 100%"]')
    expect(longest).to_have_count(1)
    page.get_by_role("button", name="Stop comparing").press("Enter")
    expect(page.get_by_role("button", name="Compare", exact=True)).to_be_focused()


def test_the_table_of_more_candidates_than_the_file_has_details_of(page, made_up, tmp_path):
    page.goto(nas.write_dashboard(made_up, tmp_path / "page.html").as_uri())
    page.get_by_role("button", name="Params").press("Enter")
    expect(page.get_by_role("button", name="Params")).to_be_focused()
    frame = made_up.candidates.sort_values("params", kind="stable")
    for typed, query in {
        "val >= 70 macs<20M": "val_accuracy >= 0.7 and macs < 20e6",
        "front, macs<5M, val>50": "on_front and macs < 5e6 and val_accuracy > 0.5",
        "untrained latency<1": "state == 'untrained' and predicted_latency_ms < 1",
    }.items():
        page.locator("#filter").fill(typed)
        assert [int(row["id"]) for row in download(page)] == list(frame.query(query).id) != []
    for typed, hint in {"speed<1": "Compare one of: id, val", "fast": 'the word "fast"'}.items():
        page.locator("#filter").fill(typed)
        expect(page.locator("#count")).to_contain_text(hint)
    page.locator("#filter").fill("diverged")
    page.locator("#table tbody button").first.click()
    expect(page.locator("#details")).to_contain_text(re.compile("Failed.*leading networks only"))
    expect(page.locator("#detail-title")).to_be_in_viewport()
    expect(page.locator("#checks")).to_contain_text("diverged")


def test_the_page_follows_a_run_from_before_its_folder_exists(page, tmp_path):
    with serving(tmp_path / "run") as server:
        page.goto(server.url)
        expect(page.locator("#status")).to_contain_text("Waiting for a search")
        with synthetic_run(tmp_path / "run") as made:
            made.add(2, result=0.875)
            expect(page.locator("#answer")).to_contain_text("87.5%")
            expect(page.locator("#status")).to_contain_text("Running")
            curve = page.locator('.js-plotly-plot[data-chart="Learning curve"]')
            curve.scroll_into_view_if_needed()
            box = curve.bounding_box()
            page.mouse.move(box["x"] + 150, box["y"] + 80)
            page.mouse.down()
            page.mouse.move(box["x"] + 300, box["y"] + 160, steps=3)
            page.mouse.up()
            zoom = curve.evaluate("node => node.layout.xaxis.range")
            page.locator("#details pre").first.select_text()
            made.train(1, 0.5, images=9000)
            made.train(2, 0.5, images=9000)
            expect(page.locator("#details")).to_contain_text("Longer training did not help")
        assert 0 < zoom[0] < zoom[1] < 5
        assert curve.evaluate("node => node.layout.xaxis.range") == zoom
        assert page.evaluate("String(getSelection())").startswith("nas export")
        expect(page.locator("#status")).to_contain_text("Finished")
        page.goto("about:blank")


@pytest.mark.failing_server
def test_a_killed_search_a_stalled_server_and_a_deleted_run_are_told(page, tmp_path):
    with synthetic_run(path := tmp_path / "run") as made:
        made.add(10)
    status, table = page.locator("#status"), page.locator("#table tbody")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STAND_IN, path], **pipes) as search:
        search.stdout.readline()
        with serving(path) as server:
            page.goto(server.url)
            expect(status).to_contain_text("Running")
            expect(table.get_by_text("Training", exact=True)).to_have_count(2)
            search.kill()
            expect(status).to_contain_text(re.compile("Stopped.*resumes"), timeout=5000)
            expect(table.get_by_text("Interrupted")).to_have_count(2)
            with server._reading:
                expect(status).to_contain_text("not answering")
            path.rename(tmp_path / "moved")  # Deleting file by file would race with the server.
            expect(status).to_contain_text("folder is gone")
            page.goto("about:blank")


def test_names_stay_text_and_a_hidden_run_gives_no_answer(page, made_up, tmp_path):
    classes = [f"</script>{MARKUP}", "=1+1", "<!--<script>"]
    path = tmp_path / f"={MARKUP}"
    with synthetic_run(path, class_names=classes, budget={"macs": 8 * 10**8}) as made:
        made.add(8, result=0.99)
    page.goto(nas.write_dashboard([path, made_up], tmp_path / "page.html").as_uri())
    expect(page.locator("#front .legend")).to_contain_text(path.name)
    budgets = [f"Budget: 800M MACs ({path.name})", "Budget: 1G MACs (run)"]
    expect(page.locator("#front .legendtext")).to_contain_text(budgets)
    expect(page.locator(".confusion tbody th")).to_contain_text(classes)
    assert page.locator("img, a").count() == 0
    assert {row["run"] for row in download(page)} == {f"'{path.name}", "run"}
    page.locator("#front .legendtoggle").first.click()
    expect(page.locator("#answer button")).to_have_text(f"run #{made_up.best}")


def test_a_balanced_objective_with_thirty_classes(page, tmp_path):
    classes = [f"class{label}" for label in range(30)]
    with synthetic_run(tmp_path, class_names=classes, objective="balanced_accuracy") as made:
        made.add(3, result=0.8)
    write_report(Results(tmp_path))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#answer")).to_contain_text("72.0% balanced accuracy")
    expect(page.locator("#details dd")).to_contain_text(["80.0%", "72.0%"])
    rows = page.locator(".confusion tbody tr")
    expect(rows).to_have_count(24)
    expect(rows.first).to_have_text(re.compile(r"^1 class6.*94%$"))


def test_a_task_whose_metric_is_an_error(page, tmp_path, monkeypatch):
    class Weighing(Classification):
        metrics = (Metric("grams", "error in grams", higher_is_better=False, is_share=False),)

        def interval(self, metric, value, images):
            return value - 1, value + 1

    monkeypatch.setitem(TASKS, "weigh", Weighing())
    with synthetic_run(tmp_path / "run", task="weigh", objective="grams") as made:
        for grams in (30.5, 12.25, 20):
            made.add(1, grams)
    page.goto(nas.write_dashboard(tmp_path / "run", tmp_path / "page.html").as_uri())
    expect(page.locator("#answer")).to_contain_text("#2: 12.25 error in grams on validation (11.25")
    expect(page.locator("#table tbody button")).to_have_text(["#2", "#3", "#1"])
    expect(page.locator("#front .ytitle")).to_have_text("Validation error in grams")
    page.locator("#filter").fill("val<25")
    expect(page.locator("#table tbody button")).to_have_text(["#2", "#3"])
    assert "accuracy" not in page.locator("main").inner_text().lower()


def test_stored_runs_with_int8_packed_weights_and_a_cut(page, stored):
    names = ["from", "int8", "packed", "supernet", "design", "interrupted", "explore"]
    page.goto(nas.write_dashboard([stored / name for name in names], stored / "a.html").as_uri())
    expect(page.locator("#status")).to_contain_text("interrupted: ■ Stopped")
    expect(page.locator("#findings")).to_contain_text("the int8 file's")
    page.locator("#cost").select_option("weight_bytes")
    packed = Results(stored / "packed").best
    size = f"{packed.costs.weight_bytes / 1000:.3g}KB"
    expect(page.locator("#picks button", has_text=f"packed #{packed.id}")).to_contain_text(size)
    expect(page.locator("#changes h4")).to_contain_text(["from: Before and", "packed: Before and"])

    cut = Results(stored / "from")
    (original,) = cut.state.originals.values()
    page.locator("#picks button").first.click()
    page.get_by_role("button", name="Beside the original").click()
    expect(page.locator("#details h3")).to_contain_text(["Original (train)", f"#{cut.best.id} "])
    ratio = cut.best.costs.macs / original.costs["macs"]
    expect(page.locator("#details dl")).to_contain_text(
        [f"Test accuracy{original.test['accuracy']:.1%}", f"×{ratio:.2f}"]
    )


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


def test_photos_are_shown_on_request_and_written_only_if_asked(stripes, page, tmp_path):
    run = nas.train(residual_network(), data=stripes, epochs=1, out=tmp_path / "run", quiet=True)
    result = run.evaluate()
    paths = [each["path"] for key in ("mistakes", "suspects") for each in result[key][:48]]
    assert result["mistakes"]

    def assert_shown():
        expect(page.locator(".photos figure p")).to_have_text(paths)
        page.wait_for_function("() => [...document.images].every((i) => i.naturalWidth == 128)")

    with serving(run) as server:
        page.goto(server.url)
        page.get_by_role("button", name="Show its mistakes").click()
        assert_shown()
        page.goto(nas.write_dashboard(run, tmp_path / "with.html", photos=True).as_uri())
    assert_shown()
    for file in (nas.write_dashboard(run, tmp_path / "without.html"), run.path / "report.html"):
        assert "data:image/jpeg;base64,/9j/" not in file.read_text("utf-8")


def test_the_command_prints_its_address(made_up):
    with subprocess.Popen([*NAS, "dashboard", made_up.path], stdout=subprocess.PIPE) as process:
        line = process.stdout.readline()
        process.terminate()
    assert line.startswith(b"http://127.0.0.1:")


def test_a_deleted_exploration_keeps_its_last_state(stored, tmp_path):
    with open_server([shutil.copytree(stored / "explore", tmp_path / "run")], 0) as server:
        before = server.state()
        shutil.rmtree(tmp_path / "run")
        after = server.state()
    assert "folder is gone" in after["status"][0] and after["table"] == before["table"]


def test_a_folder_that_holds_something_else_is_refused_at_once(photos):
    with pytest.raises(nas.InputError, match="is not a run"):
        open_server([photos], 0)
