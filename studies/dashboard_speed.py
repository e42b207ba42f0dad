"""How long the page takes to build, open and respond, beside plotly drawing the bare points.

python studies/dashboard_speed.py [CANDIDATES]
"""

import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import plotly.express as px
from playwright.sync_api import sync_playwright
from synthetic_run import synthetic_run

import nas

# Each runs in the page, with the number of the repeat. The time ends when it has been painted.
ACTIONS = {
    "slider": "set('slider', turn + 1, 'input')",
    "a click on a point": "await actions.choose(state.costs.macs.answers[turn].key)",
    "another cost": "set('cost', ['params', 'macs'][turn % 2], 'change')",
    "sorting": "document.querySelectorAll('#table th button')[turn].click()",
    "filtering": "set('filter', ['brief', 'macs<5M val>50'][turn % 2], 'input')",
}
TIMED = """async (turn) => {
  const set = (id, value, kind) => {
    document.getElementById(id).value = value;
    document.getElementById(id).dispatchEvent(new Event(kind));
  };
  const began = performance.now();
  ACTION;
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - began;
}"""


def main(count=10_000):
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        run, html, bare = (Path(folder, name) for name in ("run", "page.html", "bare.html"))
        with synthetic_run(run) as made:
            made.add(int(count))
        began = perf_counter()
        subprocess.run([sys.executable, "-m", "nas", "dashboard", run, "--html", html], check=True)
        print(f"building: {perf_counter() - began:.2f} s, {html.stat().st_size / 1e6:.1f} MB")
        frame = nas.open_run(run).candidates
        figure = px.scatter(frame, "macs", "val_accuracy", log_x=True, render_mode="svg")
        figure.write_html(bare, config={"showSendToCloud": False})

        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for name, file in (("plotly alone", bare), ("ours", html)):
            began = perf_counter()
            page.goto(file.as_uri())
            page.wait_for_selector(".scatterlayer .point", state="attached")
            print(f"opening, {name}: {perf_counter() - began:.2f} s")
        for name, action in ACTIONS.items():
            timings = []
            for turn in range(6):
                page.wait_for_timeout(400)
                timings.append(page.evaluate(TIMED.replace("ACTION", action), turn))
            print(f"{name}: {median(timings):.0f} ms, at most {max(timings):.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
