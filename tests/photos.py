"""Made-up photos, and the ways in which copies of them get into a data set."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps


def photo(seed, size=(64, 64)):
    """Overlapping leaves of many sizes, whose statistics are much like a real photo's."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", size, "grey")
    draw = ImageDraw.Draw(image)
    for radius in np.geomspace(0.5, 0.04, 50) * min(size):
        x, y = rng.random(2) * size
        colour = rng.integers(40, 200) + rng.integers(-30, 30, 3)
        box = (x - radius, y - radius * 0.7, x + radius, y + radius * 0.7)
        draw.ellipse(box, tuple(colour.tolist()))
    return image.filter(ImageFilter.GaussianBlur(0.6))


def saved_again(image, rng=None):
    image.save(file := io.BytesIO(), "jpeg", quality=70)
    return Image.open(file).convert("RGB")


def mirrored(image, rng):
    return image.transpose(Image.Transpose(int(rng.integers(7))))


def turned(image, rng):
    return image.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)


def cropped(image, rng, smallest=0.8):
    share = rng.uniform(smallest, 1)
    left, top = rng.uniform(0, 1 - share, 2) * image.size
    return image.crop((left, top, left + share * image.width, top + share * image.height))


def recoloured(image, rng):
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(rng.uniform(0.7, 1.3))
    bands = image.split()
    return Image.merge("RGB", [bands[index] for index in rng.permutation(3)])


def augmented(image, rng):
    image = ImageOps.mirror(image) if rng.random() < 0.5 else image
    image = recoloured(image, rng).rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)
    return saved_again(cropped(image, rng, 0.85).resize((48, 48)))


ALTERATIONS = [saved_again, mirrored, turned, cropped, recoloured, augmented]


def pan(seed, frames, step):
    """The frames of a camera that moves sideways by `step` pixels at a time."""
    scene = photo(seed, (64 + frames * step, 64))
    return [scene.crop((at * step, 0, at * step + 64, 64)) for at in range(frames)]


def part(design, rng, *, defective, jitter=0):
    """An inspection photo: the same view each time, with sensor noise and perhaps a small mark."""
    pixels = np.roll(design, rng.integers(-jitter, jitter + 1, 2), (0, 1))
    pixels = pixels + rng.normal(0, 2, pixels.shape)
    if defective:
        top, left = rng.integers(8, 54, 2)
        pixels[top : top + 3, left : left + 3] -= 60
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write(root, images):
    """Saves each image under its relative path."""
    for name, image in images.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name)
    return root
