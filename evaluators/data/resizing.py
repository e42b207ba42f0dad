"""From any Pillow image to a network's input size. Exports carry a copy of `fit_image`."""

from PIL import ExifTags, Image

_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height


def fit_image(image: Image.Image, channels: int, height: int, width: int) -> Image.Image:
    """Upright, 8-bit, on white where transparent, and resized whole: nothing is cropped."""
    from PIL import Image, ImageOps  # here, so that an export loads without Pillow

    if image.getexif().get(0x0112, 1) != 1:  # its orientation
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        image = image.convert("I").point(lambda value: value / 257 + 0.5)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != (mode := "L" if channels == 1 else "RGB"):
        image = image.convert(mode)
    return image.resize((width, height), Image.Resampling.BILINEAR)


def is_grey(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) == "L" and image.mode != "P"


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height once EXIF rotation is applied."""
    turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
    return (image.height, image.width) if turned else image.size
