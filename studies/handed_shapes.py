"""Generated images of two classes that are each other's mirror image, at any angle and place."""

from math import cos, sin
from random import Random

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps

CANVAS = 96
INK = (225, 200, 180)


def wheel(draw, rng):
    for third, colour in enumerate(("red", "lime", "blue")):
        draw.pieslice((20, 20, 76, 76), 120 * third, 120 * third + 120, colour)


def spiral(draw, rng):
    angles = np.linspace(0, rng.uniform(10, 14), 120)
    points = [(48 + 2.6 * angle * cos(angle), 48 + 2.6 * angle * sin(angle)) for angle in angles]
    draw.line(points, INK, 5)


def thread(draw, rng):
    draw.rectangle((12, 34, 84, 62), INK)
    for x in range(13 + rng.randrange(6), 72, 12):
        draw.line((x, 34, x + 10, 62), "black", 4)


def fine_thread(draw, rng):
    draw.rectangle((4, 38, 92, 58), INK)
    for x in range(5, 84, 4):
        draw.line((x, 38, x + 7, 58), "black", 1)


def hand(draw, rng):
    draw.ellipse((33, 44, 65, 82), INK)
    for finger, length in enumerate((26, 31, 28, 20)):
        x = 37 + 8 * finger
        spread = (finger - 1.5) * rng.uniform(2, 5)
        draw.line((x, 56, x + spread, 46 - length), INK, 6)
    draw.line((38, 70, 17, rng.uniform(46, 58)), INK, 7)


def letter(draw, rng):
    draw.line((66, 22, 34, 22, 34, 76), INK, 8)
    draw.line((34, 47, 58, 47), INK, 8)


def propeller(draw, rng):
    for angle in (0, 2.094, 4.189):
        corners = ((0, 0), (34, angle), (34, angle + 0.6), (14, angle + 0.3))
        draw.polygon([(48 + far * cos(turn), 48 + far * sin(turn)) for far, turn in corners], INK)


def bracket(draw, rng):
    draw.line((24, 62, 48, 62, 48, 34, 72, 34), INK, 14)


SHAPES = (wheel, spiral, thread, fine_thread, hand, letter, propeller, bracket)


def handed_images(shape, per_class, side=32, backgrounds=None, seed=0):
    """Returns pixels and labels. Class 1 is mirrored. The backgrounds are noise unless given."""
    rng, noise = Random(seed), np.random.default_rng(seed)
    images = []
    for index in range(2 * per_class):
        figure = Image.new("RGBA", (CANVAS, CANVAS))
        shape(ImageDraw.Draw(figure), rng)
        size = round(CANVAS * rng.uniform(0.7, 1))
        figure = figure.rotate(rng.uniform(0, 360), Image.BILINEAR).resize((size, size))
        if index % 2:
            figure = ImageOps.mirror(figure)
        if backgrounds is None:
            background = noise.integers(0, 140, (CANVAS // 2, CANVAS // 2, 3), np.uint8)
        else:
            background = rng.choice(backgrounds).permute(1, 2, 0).numpy()
        image = Image.fromarray(background).resize((CANVAS, CANVAS))
        image.paste(figure, [rng.randint(-6, CANVAS - size + 6) for _ in range(2)], figure)
        images.append(np.asarray(image.resize((side, side))))
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2), torch.arange(len(images)) % 2
