"""The demo's images, and its sheet of results."""

import io
import json
from importlib.resources import files

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from genrecon.files.pictures import read_picture, to_picture
from genrecon.schema.arrays import Array

CREDIT = "Grace Hopper, by James S. Davis for the US Navy, in the public domain"

_STATIC = files("genrecon.api") / "static"
_FINE = 280
_GAP, _MARGIN = 6, 16


def photograph() -> Array:
    """The top of the page's photograph, as [3, 256, 256] in [0, 1]."""
    return read_picture((_STATIC / "photograph.jpg").read_bytes())[:, :256]


def draw_digits() -> Array:
    """The digits 0 to 9 as [10, 1, 28, 28] in [0, 1]: light pen strokes on black, in MNIST's style."""
    # The page draws the same strokes. Each is a start and cubic Bézier curves, on a square of side 100.
    digits = json.loads((_STATIC / "digits.json").read_bytes())
    t = np.linspace(0, 1, 80)[:, None]
    bernstein = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    images = []
    for strokes in digits:
        picture = Image.new("L", (_FINE, _FINE))
        pen = ImageDraw.Draw(picture)
        for start, *curves in strokes:
            for curve in curves:
                for x, y in bernstein @ np.reshape([*start, *curve], (4, 2)) * _FINE / 100:
                    pen.circle((x, y), 0.045 * _FINE, fill=255)
                start = curve[-2:]
        images.append(np.asarray(picture.resize((28, 28), Image.Resampling.BICUBIC)) / 255)
    return np.array(images)[:, None]


def panel(title: str, rows: dict[str, list[Array]], captions: list[str], zoom: int = 1) -> Image.Image:
    """A labelled row for each list of square images in [0, 1], and a caption under each column."""
    font, side = ImageFont.load_default(15), next(iter(rows.values()))[0].shape[-1] * zoom
    labels, cell = int(max(map(font.getlength, "\n".join(rows).split("\n")))), side + _GAP
    left, top = _MARGIN + (labels and labels + _MARGIN), 3 * _MARGIN
    width = max(left + len(captions) * cell, _MARGIN + int(font.getlength(title))) + _MARGIN
    page = Image.new("RGB", (width, top + len(rows) * cell + 2 * _MARGIN), "white")
    pen = ImageDraw.Draw(page)
    pen.text((_MARGIN, _MARGIN), title, "black", font)
    for row, (label, images) in enumerate(rows.items()):
        pen.text((left - _MARGIN, top + row * cell + side // 2), label, "black", font, "rm", align="right")
        for column, image in enumerate(images):
            page.paste(to_picture(image, zoom=zoom), (left + column * cell, top + row * cell))
    for column, caption in enumerate(captions):
        pen.text((left + column * cell + side // 2, top + len(rows) * cell), caption, "black", font, "ma")
    return page


def sheet(panels: list[Image.Image]) -> bytes:
    """A PNG of the panels, one below the other."""
    size = max(each.width for each in panels), sum(each.height for each in panels)
    page, top, buffer = Image.new("RGB", size, "white"), 0, io.BytesIO()
    for each in panels:
        page.paste(each, (0, top))
        top += each.height
    page.save(buffer, "PNG", optimize=True)
    return buffer.getvalue()
