"""Cuts a solver's calls of the denoiser into pieces of bounded memory and time."""

import math
from functools import partial
from itertools import product

from torch import Tensor

from genrecon.solvers.steps import Pass, Steps, T, through


def in_pieces(steps: Steps[T], pixels: int, margin: int) -> Steps[T]:
    """The same steps, with no call over `pixels` positions. Tiles overlap by `margin` on each side."""
    return through(steps, partial(_denoised, pixels=pixels, margin=margin))


def _denoised(asked: Pass, pixels: int, margin: int) -> Steps[Tensor]:
    planes, conditions, network = asked
    rows, _, height, width = planes.shape
    if rows * height * width <= pixels:
        whole: Tensor = yield asked
        return whole
    down = _spans(height, max(math.isqrt(pixels), pixels // width), margin)
    across = _spans(width, pixels // (down[0][0].stop - down[0][0].start), margin)
    together = max(1, pixels // (height * width))
    clean = None
    for first, (read_down, kept_down), (read_across, kept_across) in product(
        range(0, rows, together), down, across
    ):
        some = slice(first, first + together)
        tile: Tensor = yield Pass(planes[some, :, read_down, read_across], conditions[some], network)
        clean = tile.new_empty(rows, tile.shape[1], height, width) if clean is None else clean
        clean[some, :, read_down, read_across][:, :, kept_down, kept_across] = tile[
            :, :, kept_down, kept_across
        ]
    assert clean is not None
    return clean


def _spans(size: int, most: int, margin: int) -> list[tuple[slice, slice]]:
    """Tiles of one length along an axis: what each reads, and the part of that which it writes."""
    most = max(most, 4 * margin, 8)
    if size <= most:
        return [(slice(0, size), slice(0, size))]
    count = math.ceil((size - 2 * margin) / (most - 2 * margin))
    length = math.ceil((size - 2 * margin) / count) + 2 * margin
    starts = [index * (size - length) // (count - 1) for index in range(count)]
    return [
        (slice(start, start + length), slice(margin if start else 0, length - margin * (start != starts[-1])))
        for start in starts
    ]
