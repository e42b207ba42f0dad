"""The peer of a search on photos: one of timm's models, fine-tuned as a careful user would.

    python studies/plain_fine_tuning.py FOLDER SECONDS [RATE [MODEL SIDE]]

FOLDER holds train, val and test. Images are decoded once, the model is channels-last, and the
schedule follows the clock, so that the whole time is used. Prints one line of JSON.
"""

import time

BEGAN = time.monotonic()

import json  # noqa: E402
import math  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402
import timm  # noqa: E402
import torch  # noqa: E402
from PIL import Image  # noqa: E402
from torch.nn import functional as F  # noqa: E402

MODEL, SIDE, BATCH = "mobilenetv3_small_100.lamb_in1k", 128, 32
RATE = 4e-4  # the best of 2e-4, 4e-4, 1e-3 and 2.5e-3 on TrashNet
WARM_UP, SHIFT, CLOSING_SECONDS = 0.1, 12, 2.5


def read(folder, classes, side):
    files = [(file, classes.index(file.parent.name)) for file in sorted(folder.glob("*/*"))]
    images = [Image.open(f).convert("RGB").resize((side, side), Image.BILINEAR) for f, _ in files]
    pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
    return pixels, torch.tensor([label for _, label in files])


def augmented(pixels):
    side = pixels.shape[-1]
    shift = round(SHIFT * side / SIDE)
    padded = F.pad(pixels, [shift] * 4, mode="replicate")
    corners = torch.randint(2 * shift + 1, (len(pixels), 2)).tolist()
    crops = [
        one[:, y : y + side, x : x + side] for one, (y, x) in zip(padded, corners, strict=True)
    ]
    return torch.stack([one.flip(2) if torch.rand(()) < 0.5 else one for one in crops])


def main(folder, seconds, rate=RATE, name=MODEL, side=SIDE):
    torch.manual_seed(0)
    classes = sorted(one.name for one in (folder / "train").iterdir())
    (pixels, labels), val, test = (
        read(folder / s, classes, side) for s in ("train", "val", "test")
    )
    model = timm.create_model(name, pretrained=True, num_classes=len(classes))
    model.get_classifier().weight.data.zero_()
    model.to(memory_format=torch.channels_last)
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)

    def logits(batch):
        return model(((batch / 255 - mean) / std).contiguous(memory_format=torch.channels_last))

    start, done, seen = time.monotonic(), 0, 0
    while done < 1:
        for batch in torch.randperm(len(labels)).split(BATCH)[: len(labels) // BATCH]:
            done = (time.monotonic() - start) / (BEGAN + seconds - CLOSING_SECONDS - start)
            if done >= 1:
                break
            share = min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
            optimizer.param_groups[0]["lr"] = rate * share
            answers = logits(augmented(pixels[batch]))
            F.cross_entropy(answers, labels[batch], label_smoothing=0.1).backward()
            optimizer.step()
            optimizer.zero_grad()
            seen += BATCH
    model.eval()
    with torch.no_grad():
        val_right, test_right = (
            torch.cat([logits(batch).argmax(1) for batch in images.split(BATCH)]) == truth
            for images, truth in (val, test)
        )
    return {
        "val_accuracy": val_right.float().mean().item(),
        "right": test_right.tolist(),
        "epochs": seen / len(labels),
        "seconds": time.monotonic() - BEGAN,
    }


if __name__ == "__main__":
    kinds = (Path, float, float, str, int)
    print(json.dumps(main(*(kind(word) for kind, word in zip(kinds, sys.argv[1:], strict=False)))))
