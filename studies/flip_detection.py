"""Which classes lose their mirroring: all that are handed should, and no ordinary photos.

    python studies/flip_detection.py [DATA ...]

Each DATA is an ordinary set, such as CIFAR-10. The first also gives cluttered backgrounds to the
generated shapes, which are otherwise drawn on noise alone.
"""

import argparse
from time import process_time

from handed_shapes import SHAPES, handed_images

from evaluators.data.dataset import load_dataset
from evaluators.data.flips import mirrorable_classes

CLASS_SIZES = (15, 60, 300)
SIDE = 96


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*")
    backgrounds = {"noise": None}
    for source in parser.parse_args().data:
        data = load_dataset(source)
        began = process_time()
        mirrorable = mirrorable_classes(data.train.pixels, data.train.labels, len(data.classes))
        seconds = process_time() - began
        handed = [
            name for name, is_kept in zip(data.classes, mirrorable, strict=True) if not is_kept
        ]
        print(f"{source}: {seconds:.1f} s; not mirrored: {', '.join(handed) or 'none'}")
        backgrounds.setdefault("photos", data.train.pixels[:500])

    print("\n| Shape | Background | Found with so many images a class |\n|---|---|---|")
    for shape in SHAPES:
        for name, images in backgrounds.items():
            pixels, labels = handed_images(shape, max(CLASS_SIZES), SIDE, images)
            sizes = [
                str(size)
                for size in CLASS_SIZES
                if not mirrorable_classes(pixels[: 2 * size], labels[: 2 * size], 2).any()
            ]
            print(f"| {shape.__name__} | {name} | {', '.join(sizes) or 'never'} |")


if __name__ == "__main__":
    main()
