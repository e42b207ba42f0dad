"""From any Pillow image to a network's input size. Exports carry a copy of `fit_image`."""

from PIL import ExifTags, Image

ValueRange = list[float] | tuple[float, ...] | None  # see `fit_image`

_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height


def fit_image(
    image: Image.Image,
    channels: int,
    height: int,
    width: int,
    value_range: list[float] | tuple[float, ...] | None = None,
) -> Image.Image:
    """Returns the image upright, in 8 bits, on white where transparent, and resized whole.

    For images of more than 8 bits, `value_range` holds the values that become black and white,
    and any between them become evenly spaced greys. It is 0 to 65535 by default, or 0 to 1 for
    floating-point images.
    """
    from PIL import Image  # here, so that an export loads without Pillow

    image.load()  # a TIFF is turned upright as it loads, and then has no orientation
    turns = {
        2: Image.Transpose.FLIP_LEFT_RIGHT,
        3: Image.Transpose.ROTATE_180,
        4: Image.Transpose.FLIP_TOP_BOTTOM,
        5: Image.Transpose.TRANSPOSE,
        6: Image.Transpose.ROTATE_270,
        7: Image.Transpose.TRANSVERSE,
        8: Image.Transpose.ROTATE_90,
    }
    orientation = image.getexif().get(0x0112)
    if orientation in turns:  # Pillow's `exif_transpose` fails if any other tag is malformed
        image = image.transpose(turns[orientation])
    if image.mode == "F" or image.mode.startswith("I"):  # `convert` would clip these
        import numpy as np

        values = value_range or (0, 1 if image.mode == "F" else 65535)
        grey = np.interp(np.asarray(image), values, np.linspace(0, 255, len(values)))
        image = Image.fromarray((np.nan_to_num(grey) + 0.5).astype(np.uint8))
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), layer)
        is_blank = not any(image.convert("L").histogram()[:250])
        if is_blank and any(layer.getchannel("A").histogram()[1:]):  # white ink needs black paper
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), layer)
    mode = "L" if channels == 1 else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    return image.resize((width, height), Image.Resampling.BILINEAR)


def is_deep(image: Image.Image) -> bool:
    """Whether the image has more than 8 bits. Pillow reads only grey images at such a depth."""
    return image.mode == "F" or image.mode.startswith("I")


def is_grey(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) == "L" and image.mode != "P"


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Returns the width and height once EXIF rotation is applied."""
    if image.format == "TIFF":  # Pillow turns a TIFF itself, and drops its orientation as it loads
        image.load()
    is_turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
    return (image.height, image.width) if is_turned else image.size
