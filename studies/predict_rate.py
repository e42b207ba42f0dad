"""`nas predict` on many photos, against a bare loop that only decodes them and runs the ONNX file.

python studies/predict_rate.py EXPORT PHOTOS [COUNT]

The photos are repeated as links until there are COUNT of them. Times are CPU time, with start-up.
"""

import json
import os
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

BARE = """
import json, os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime
from PIL import Image

export, folder = sys.argv[1:]
card = json.load(open(f"{export}/model.json"))
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(f"{export}/model.onnx", options)
files, size, answers = sorted(os.listdir(folder)), card["input"][:0:-1], []
for first in range(0, len(files), 16):
    images = [Image.open(f"{folder}/{name}").convert("RGB") for name in files[first : first + 16]]
    pixels = numpy.stack([image.resize(size, Image.Resampling.BILINEAR) for image in images])
    batch = numpy.ascontiguousarray(pixels.transpose(0, 3, 1, 2), numpy.float32) / 255
    answers += session.run(None, {"input": batch})[0].argmax(1).tolist()
print(json.dumps([card["classes"][answer] for answer in answers]))
"""


def timed(name, count, *arguments):
    """Returns what Python prints with these arguments, and prints what that cost."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, env=environment
    )
    output = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{name}: {seconds:.1f} s, {count / seconds:.0f} a second, {usage.ru_maxrss // 1000} MB")
    return json.loads(output)


def main(export, photos, count=20_000):
    files, count = sorted(Path(photos).resolve().rglob("*.jpg")), int(count)
    with TemporaryDirectory() as folder:
        for number, file in enumerate(islice(cycle(files), count)):
            Path(folder, f"{number:07}.jpg").symlink_to(file)
        bare = timed("bare", count, "-c", BARE, export, folder)
        result = timed(
            "predict", count, "-m", "nas", "predict", export, folder, "--json", "--quiet"
        )
    labels = [row["label"] for row in result["predictions"]]
    print(f"{sum(a == b for a, b in zip(bare, labels, strict=True))} of {count} labels agree")


if __name__ == "__main__":
    main(*sys.argv[1:])
