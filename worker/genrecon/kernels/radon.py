"""The Radon transform and its adjoint, with no matrix. `operators.radon` defines them.

Both take the images [planes, H, W], the views [planes, angles, bins] and the geometry [angles, 3]. The pixel
(y, x) lands on geometry[0] + x geometry[1] − y geometry[2].

A vector holds neighbouring pixels of a row. Each lands a fixed distance from the first: some whole bins, and
a fraction. A view is therefore held sheared, with a copy for each lane that is shifted by its whole bins.
Then the whole vector meets the same three rows of that table, and nothing is gathered or scattered.
"""

import math
from typing import Any

import torch
from numpy import float32, uintp
from torch import Tensor
from torch.nn.functional import pad

from genrecon.kernels.simd import LANES, Vector, inlined, load, store
from genrecon.kernels.team import argument, kernel, launch, next_piece, own_number
from genrecon.schema.arrays import Array

# Rows at each end of a sheared view. In the outermost three, every lane is off the detector.
MARGIN = LANES + 4
# The side of the pixels that a thread back-projects onto at a time.
TILE = 128
# The rows that they meet lie within this of their middle's.
REACH = round(TILE / 2**0.5) + 5
# Places are in fixed point, which leaves the floating-point units to the vectors.
ONE = 2**32


def project(images: Tensor, geometry: Tensor, bins: int) -> Tensor:
    views = images.new_zeros(len(images), len(geometry), bins)
    _launch(_project, pad(images, (0, -images.shape[2] % LANES)), views, geometry)
    return views


def back_project(views: Tensor, geometry: Tensor, height: int, width: int) -> Tensor:
    images = views.new_zeros(len(views), height, width + -width % LANES)
    _launch(_back_project, images, views, geometry)
    return images[:, :, :width]


def _launch(function: Any, images: Tensor, views: Tensor, geometry: Tensor) -> None:
    threads = torch.get_num_threads()
    sheared = images.new_empty(threads, 1 + views.shape[2] + 2 * MARGIN, LANES)
    launch(function, threads, images.contiguous(), views.contiguous(), geometry, sheared)


@inlined
def _arguments(table: Any) -> tuple[Array, Array, Array, Array, Array]:
    """With a thread's room for one vector and for a sheared view."""
    images, views, geometry = argument(table, 0)[0, 0], argument(table, 1)[0, 0], argument(table, 2)[0, 0, 0]
    room = argument(table, 3)[0, 0, own_number(table)]
    return images, views, geometry, room[0], room[1:]


@inlined
def _fractions(geometry: Array, room: Array) -> Vector:
    for lane in range(LANES):
        room[lane] = lane * geometry[1] - math.floor(lane * geometry[1])
    return load(room, (0,))


@inlined
def _on_detector(geometry: Array, lane: int, first: int, stop: int, bins: int) -> tuple[range, int]:
    """The sheared rows from `first` to `stop` in which a lane has a bin, and that bin less the row."""
    shift = math.floor(lane * geometry[1]) - MARGIN
    return range(max(first, -shift), min(stop, bins - shift)), shift


@inlined
def _fixed(geometry: Array) -> tuple[int, int, int]:
    return int((geometry[0] + MARGIN) * ONE), int(geometry[1] * ONE), int(geometry[2] * ONE)


@inlined
def _place(fixed: tuple[int, int, int], y: int, x: int, rows: int) -> int:
    """Among the sheared rows."""
    return min(max(fixed[0] + x * fixed[1] - y * fixed[2], 0), (rows - 3) * ONE)


@inlined
def _footprint(place: int, fractions: Vector) -> tuple[int, Vector, Vector]:
    """The first of three rows, and each pixel's share beyond the first and beyond the second."""
    beyond = fractions + float32(place % ONE) * float32(1 / ONE)
    return place // ONE, min(beyond, 1), beyond - min(beyond, 1)


@kernel
def _project(table: Any) -> None:
    images, views, geometry, room, sheared = _arguments(table)
    (planes, height, width), (_, angles, bins) = images.shape, views.shape
    while True:
        plane, angle = divmod(next_piece(table), angles)
        if plane >= planes:
            return
        own, fractions = geometry[angle], _fractions(geometry[angle], room)
        fixed = _fixed(own)
        sheared[:] = 0
        for y in range(height):
            for x in range(0, width, LANES):
                row, second, third = _footprint(_place(fixed, y, x, len(sheared)), fractions)
                pixels = load(images, (plane, y, x))
                second, third = pixels * second, pixels * third
                store(sheared, (row, 0), load(sheared, (row, 0)) + (pixels - second))
                store(sheared, (row + 1, 0), load(sheared, (row + 1, 0)) + (second - third))
                store(sheared, (row + 2, 0), load(sheared, (row + 2, 0)) + third)
        view = views[plane, angle]
        for lane in range(LANES):
            rows, shift = _on_detector(own, lane, 0, len(sheared), bins)
            for row in rows:
                view[uintp(row + shift)] += sheared[uintp(row), lane]


@kernel
def _back_project(table: Any) -> None:
    images, views, geometry, room, sheared = _arguments(table)
    (planes, height, width), (_, angles, bins) = images.shape, views.shape
    downs, acrosses = -(-height // TILE), -(-width // TILE)
    while True:
        plane, tile = divmod(next_piece(table), downs * acrosses)
        if plane >= planes:
            return
        top, left = tile // acrosses * TILE, tile % acrosses * TILE
        bottom, right = min(top + TILE, height), min(left + TILE, width)
        for angle in range(angles):
            own, fractions = geometry[angle], _fractions(geometry[angle], room)
            fixed = _fixed(own)
            middle = _place(fixed, (top + bottom) // 2, (left + right) // 2, len(sheared)) // ONE
            first, stop = max(0, middle - REACH), min(len(sheared), middle + REACH)
            sheared[first:stop] = 0
            view = views[plane, angle]
            for lane in range(LANES):
                rows, shift = _on_detector(own, lane, first, stop, bins)
                for row in rows:
                    sheared[uintp(row), lane] = view[uintp(row + shift)]
            for y in range(top, bottom):
                for x in range(left, right, LANES):
                    row, second, third = _footprint(_place(fixed, y, x, len(sheared)), fractions)
                    a, b = load(sheared, (row, 0)), load(sheared, (row + 1, 0))
                    seen = a + second * (b - a) + third * (load(sheared, (row + 2, 0)) - b)
                    store(images, (plane, y, x), load(images, (plane, y, x)) + seen)
