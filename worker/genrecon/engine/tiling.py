"""Cuts a solver's calls of the denoiser into pieces of bounded memory and time."""

import math
from itertools import product
from typing import NamedTuple

from torch import Tensor

from genrecon.solvers.steps import Pass, Steps


class Tiles(NamedTuple):
    """A filter that leaves no pass over `pixels` positions. Tiles overlap by `margin` on each side."""

    pixels: int
    margin: int

    def __call__(self, asked: Pass) -> Steps[Tensor]:
        planes, conditions, network = asked
        rows, _, height, width = planes.shape
        if rows * height * width <= self.pixels:
            whole: Tensor = yield asked
            return whole
        together, clean = max(1, self.pixels // (height * width)), None
        for first, (read_down, kept_down), (read_across, kept_across) in product(
            range(0, rows, together), *self._grid(height, width)
        ):
            some = slice(first, first + together)
            tile: Tensor = yield Pass(planes[some, :, read_down, read_across], conditions[some], network)
            clean = tile.new_empty(rows, tile.shape[1], height, width) if clean is None else clean
            clean[some, :, read_down, read_across][:, :, kept_down, kept_across] = tile[
                :, :, kept_down, kept_across
            ]
        assert clean is not None
        return clean

    def pixels_read(self, height: int, width: int) -> int:
        """In one pass over an image, overlaps included."""
        return math.prod(
            sum(read.stop - read.start for read, _ in axis) for axis in self._grid(height, width)
        )

    def _grid(self, height: int, width: int) -> tuple[list[tuple[slice, slice]], list[tuple[slice, slice]]]:
        down = _spans(height, max(math.isqrt(self.pixels), self.pixels // width), self.margin)
        return down, _spans(width, self.pixels // (down[0][0].stop - down[0][0].start), self.margin)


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
