"""For measuring a picture that comes alone: a blur, a k-space mask, and a digit's framing."""

from dataclasses import replace

import numpy as np
from PIL import Image

from genrecon.files.arrays import Stored
from genrecon.files.pictures import Pictures, to_picture
from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError, Shape

# MNIST scales a digit's box to 20 of 28 pixels, and puts its centre of mass in the middle.
_BOX, _SIDE = 200, 280


def gaussian_blur(std: float) -> Array:
    reach = int(np.ceil(3 * std))
    line = np.exp(-0.5 * (np.arange(-reach, reach + 1) / std) ** 2)
    return np.asarray(np.outer(line, line) / line.sum() ** 2)


def rows(shape: Shape, share: float) -> Array:
    """A Cartesian mask with zero frequency in the middle: a third of its rows central, the rest random."""
    _, height, width = shape
    count = min(height, max(1, round(share * height)))
    nearest = np.argsort(np.abs(np.arange(height) - height // 2), kind="stable")
    np.random.default_rng(0).shuffle(nearest[1 + count // 3 :])
    return np.isin(np.arange(height), nearest[:count])[:, None].repeat(width, axis=1)


def as_digit(stored: Stored) -> Stored:
    """A drawing of any size, place and shade as light strokes on black, framed as MNIST's digits are."""
    if (picture := stored.picture) is None:
        return stored
    with stored.source.naming():
        pages = picture.unit((1, *picture.shape[1:]))[:, 0]
        values = np.stack([_framed(page) for page in pages])[:, None]
    return replace(stored, picture=Pictures(values, 255, [])).changed(values, "framed as a digit")


def _framed(grey: Array) -> Array:
    ink = np.abs(grey - np.median([*grey[0], *grey[-1], *grey[:, 0], *grey[:, -1]]))
    if ink.max() < 0.05:
        raise InputError("it is blank; draw a digit")
    # The faintest tenth is the paper's grain.
    ink = (ink / ink.max() - 0.1).clip(min=0) / 0.9
    down, across = np.nonzero(ink > 0.25)
    box = to_picture(ink[None, down.min() : down.max() + 1, across.min() : across.max() + 1])
    size = [max(1, round(side * _BOX / max(box.size))) for side in box.size]
    box = box.resize((size[0], size[1]), Image.Resampling.BILINEAR)
    row, column = (np.average(axis, weights=np.asarray(box)) for axis in np.indices(box.size[::-1]))
    frame = Image.new("L", (_SIDE, _SIDE))
    frame.paste(box, (round(_SIDE / 2 - column), round(_SIDE / 2 - row)))
    return np.asarray(frame)
