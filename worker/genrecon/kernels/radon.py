"""The Radon transform and its adjoint, with no matrix. `operators.radon` defines them.

Both kernels take the images [planes, H, W], the views [planes, angles, bins] and the geometry [angles, 3].
The pixel (y, x) lands on geometry[0] + x geometry[1] − y geometry[2], or as near to that as there are bins.
"""

from typing import Any

import torch
from numpy import float32, int32, uint32, uintp
from torch import Tensor

from genrecon.kernels.simd import inlined
from genrecon.kernels.team import argument, kernel, launch, next_piece, own_number
from genrecon.schema.arrays import Array

# Neighbours land on the same bin, and each sum would wait for the last. So every k-th pixel goes first.
APART = 8
# Numbers between two threads' rooms. With fewer, one's prefetches take the other's cache lines.
PAGE = 1024


def project(images: Tensor, geometry: Tensor, bins: int) -> Tensor:
    views = images.new_empty(len(images), len(geometry), bins)
    _launch(_project, images, views, geometry)
    return views


def add_back_projection(images: Tensor, views: Tensor, geometry: Tensor) -> None:
    _launch(_back_project, images, views, geometry)


def _launch(function: Any, images: Tensor, views: Tensor, geometry: Tensor) -> None:
    threads = torch.get_num_threads()
    width, bins = images.shape[2], views.shape[2]
    work = images.new_empty(threads, 3 + PAGE // width, width), images.new_empty(threads, bins + PAGE // 2, 2)
    launch(function, threads, images.contiguous(), views.contiguous(), geometry, *work)


@inlined
def _arguments(table: Any) -> tuple[Array, Array, Array, Array, Array, Array]:
    """With a thread's room for a row's lower bins, its upper bins' shares, and two sums for each bin."""
    thread = own_number(table)
    row, sums = argument(table, 3)[0, 0, thread], argument(table, 4)[0, 0, thread]
    images, views, geometry = argument(table, 0)[0, 0], argument(table, 1)[0, 0], argument(table, 2)[0, 0, 0]
    return images, views, geometry, row[0].view(uint32), row[1], sums


@inlined
def _footprints(geometry: Array, y: int, bins: int, lower: Array, share: Array) -> None:
    first, step, last = geometry[0] - float32(y) * geometry[2], geometry[1], float32(bins - 2)
    for x in range(len(lower)):
        place = first + float32(int32(x)) * step
        place = place if place > 0 else float32(0)
        place = place if place < last else last
        lower[x], share[x] = int32(place), place - float32(int32(place))


@kernel
def _project(table: Any) -> None:
    images, views, geometry, lower, share, sums = _arguments(table)
    planes, angles, bins = views.shape
    while True:
        plane, angle = divmod(next_piece(table), angles)
        if plane >= planes:
            return
        sums[:bins] = 0
        for y in range(images.shape[1]):
            _footprints(geometry[angle], y, bins, lower, share)
            row = images[plane, y]
            for first in range(APART):
                for x in range(first, len(row), APART):
                    at, whole = uintp(lower[uintp(x)]), row[uintp(x)]
                    upper = whole * share[uintp(x)]
                    sums[at, 0] += whole
                    sums[at, 1] += upper
        for each in range(bins):
            views[plane, angle, each] = sums[each, 0] - sums[each, 1] + (sums[each - 1, 1] if each else 0)


@kernel
def _back_project(table: Any) -> None:
    images, views, geometry, lower, share, _ = _arguments(table)
    planes, angles, bins = views.shape
    while True:
        plane, y = divmod(next_piece(table), images.shape[1])
        if plane >= planes:
            return
        row = images[plane, y]
        for angle in range(angles):
            _footprints(geometry[angle], y, bins, lower, share)
            view = views[plane, angle]
            for x in range(len(row)):
                at = uintp(lower[x])
                row[x] += view[at] + share[x] * (view[at + uintp(1)] - view[at])
