"""Searches under ten latency budgets; a separate script then times each exported pick.

python studies/latency_budgets.py PHOTOS [--time 40s] [--out runs/budgets]
"""

import argparse
import subprocess
import sys
from pathlib import Path

import nas

# Budget in milliseconds, space, and whether to use the photos or the demo data.
SEARCHES = (
    *((0.06, "mobile", False), (0.1, "plain", False), (0.15, "mobile", False)),
    *((0.25, "residual", False), (0.4, "hybrid", False), (0.6, "mobile", True)),
    *((1, "mobile", True), (2, "shuffle", True), (4, "regnet", True), (8, "mobile", True)),
)
# It shares no code with the project.
TIMER = """
import os, statistics, sys, time
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
feed = {"input": numpy.random.rand(1, *session.get_inputs()[0].shape[1:]).astype("float32")}
times = []
for _ in range(220):
    began = time.perf_counter()
    session.run(None, feed)
    times.append(time.perf_counter() - began)
print(1000 * statistics.median(times[20:]))
"""


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("photos")
    parser.add_argument("--time", default="40s")
    parser.add_argument("--out", type=Path, default="runs/budgets")
    options = parser.parse_args()
    print("| Budget | Space | Data | `best` | `at-budget` |\n|--:|---|---|--:|--:|")
    for ms, space, photos in SEARCHES:
        data, out = options.photos if photos else "demo", options.out / f"{ms}ms"
        run = nas.search(
            space=space, budget=f"{ms}ms", data=data, time=options.time, out=out / "run"
        )
        shares = []
        for pick in ("best", "at-budget"):
            model = run.export(out / pick, pick) / "model.onnx"
            timed = float(subprocess.check_output([sys.executable, "-c", TIMER, model]))
            shares.append(f"{timed / ms:.0%}")
        print(f"| {ms} ms | `{space}` | {Path(data).name} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
