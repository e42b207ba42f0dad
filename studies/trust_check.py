"""How well a run's confidences, unfamiliar flags and suspects hold on real photos.

python studies/trust_check.py mislabel FOLDER OUT SEED   # splits it, and changes 2% of train
nas train timm:mobilenetv3_small_100.lamb_in1k --data OUT --input 3x128x128 --epochs 6 --out RUN
python studies/trust_check.py measure RUN [FOLDER_OF_ANOTHER_SUBJECT…]
"""

import sys
from pathlib import Path
from random import Random

import nas
from nas.runs.results import Results

CHANGED_SHARE = 0.02
SAMPLE = 100  # photos of each other subject


def mislabel(folder, out, seed):
    """Writes links, so each file's true class is that of the folder which it leads to."""
    rng, files = Random(int(seed)), sorted(Path(folder).resolve().glob("*/*.jpg"))
    classes = sorted({file.parent.name for file in files})
    rng.shuffle(files)
    train, val = int(0.7 * len(files)), int(0.85 * len(files))
    for position, file in enumerate(files):
        split, label = "train" if position < train else "val", file.parent.name
        if position < round(CHANGED_SHARE * train):
            label = rng.choice([name for name in classes if name != label])
        link = Path(out, split if position < val else "test", label, file.name)
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(file)


def measure(run, *others):
    results, report = Results(run), nas.evaluate(run)
    data, split = Path(results.settings.data), results.folder.read_split()
    print(f"accuracy {report['accuracy']:.3f} on {report['images']} images")
    print(f"calibration error {report['calibration_error']:.4f}")
    if changed := {
        name
        for name in split["train"]
        if (data / name).resolve().parent.name != Path(name).parent.name
    }:
        first = {each["path"] for each in report["suspects"][: 2 * len(changed)]}
        print(f"{len(first & changed)} of {len(changed)} changed labels lead the suspects")
    subjects = {"own test": [data / name for name in split["test"]]}
    for folder in others:
        files = sorted(Path(folder).rglob("*.jpg"))
        subjects[folder] = Random(0).sample(files, min(SAMPLE, len(files)))
    predictor = nas.Predictor(run)
    for name, files in subjects.items():
        flags = [row["unfamiliar"] for row in predictor.predict(files, unfamiliar=True)]
        print(f"{name}: {sum(flags) / len(flags):.0%} of {len(flags)} are unfamiliar")


if __name__ == "__main__":
    {"mislabel": mislabel, "measure": measure}[sys.argv[1]](*sys.argv[2:])
