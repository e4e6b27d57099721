"""The demo's images, which come from no data set, and its sheet of results."""

import io
import json
from importlib.resources import files

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from genrecon.files.pictures import to_picture
from genrecon.schema.arrays import Array

_FINE = 280
_ZOOM, _GAP, _MARGIN = 3, 6, 16


def draw_digits() -> Array:
    """The digits 0 to 9 as [10, 1, 28, 28] in [0, 1]: light pen strokes on black, in MNIST's style."""
    # The page draws the same strokes. Each is a start and cubic Bézier curves, on a square of side 100.
    digits = json.loads(files("genrecon.api").joinpath("static/digits.json").read_bytes())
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


def sheet(title: str, rows: dict[str, Array], captions: list[str]) -> bytes:
    """A PNG with a labelled row for each stack of images in [0, 1], and a caption under each column."""
    font, cell = ImageFont.load_default(15), 28 * _ZOOM + _GAP
    left, top = 2 * _MARGIN + int(max(map(font.getlength, "\n".join(rows).split("\n")))), 3 * _MARGIN
    width = left + max(len(captions) * cell, int(font.getlength(title))) + _MARGIN
    page = Image.new("RGB", (width, top + len(rows) * cell + 2 * _MARGIN), "white")
    pen = ImageDraw.Draw(page)
    pen.text((left, _MARGIN), title, "black", font)
    for row, (label, images) in enumerate(rows.items()):
        pen.text(
            (left - _MARGIN, top + row * cell + cell // 2), label, "black", font, anchor="rm", align="right"
        )
        for column, image in enumerate(images):
            page.paste(to_picture(image, zoom=_ZOOM), (left + column * cell, top + row * cell))
    for column, caption in enumerate(captions):
        pen.text(
            (left + column * cell + (cell - _GAP) // 2, top + len(rows) * cell), caption, "black", font, "ma"
        )
    buffer = io.BytesIO()
    page.save(buffer, "PNG", optimize=True)
    return buffer.getvalue()
