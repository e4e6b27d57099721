"""Parallel-beam CT. Each pixel is shared linearly between the two bins nearest to where it lands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from genrecon.operators.backend import Batch, array_namespace, gather, scatter_add, to_torch
from genrecon.operators.base import Margins, Operator, padded_shape
from genrecon.operators.cancelling import pieces
from genrecon.operators.sparse import Sparse
from genrecon.schema import sensing
from genrecon.schema.base import Shape

if TYPE_CHECKING:
    import torch

# The most pixels × views for which a GPU holds A as a sparse matrix, which is several times faster.
MOST_HELD = 2**24
# How much more a kernel takes on than an array operation, between two chances to cancel.
KERNEL_GAIN = 256
# Bins added at each end of a view, which catch what misses the detector.
GUARD = 2
# In degrees: a gap between views that counts as a missing wedge.
WEDGE = 25


def matrix_bytes(pixels: int, views: int, device: "torch.device") -> int:
    """Of the sparse matrix and its transpose; 0 if the device does not hold them."""
    return 32 * pixels * views if device.type != "cpu" and pixels * views <= MOST_HELD else 0


@dataclass(frozen=True, eq=False)
class Radon(Operator):
    """y runs over channel, angle and bin."""

    degrees: Batch
    bins: int
    centre: float
    held: Sparse | None = None  # for one channel

    @property
    def m(self) -> int:
        return self.shape[0] * len(self.degrees) * self.bins

    @property
    def multiplexes(self) -> bool:
        return len(self.degrees) >= 8

    @cached_property
    def iterations(self) -> int:
        """The ramp filter fits only views that span a half turn and are as wide as the image."""
        angles = sorted(angle % 180 for angle in self.degrees.tolist())
        gap = max(after - before for before, after in pairwise([*angles, angles[0] + 180]))
        return 2 if gap < WEDGE and self.bins >= min(self.shape[1:]) else 4

    def widened(self, margins: Margins) -> "Radon":
        return replace(self, shape=padded_shape(self.shape, margins))

    @property
    def _pixels(self) -> int:
        return self.shape[1] * self.shape[2]

    def nbytes_on(self, device: "torch.device") -> int:
        return matrix_bytes(self._pixels, len(self.degrees), device)

    def to(self, device: "torch.device") -> "Radon":
        held = self._sparse().to(device) if self.nbytes_on(device) else None
        kind = _Compiled if device.type == "cpu" else Radon
        return kind(
            self.shape, to_torch(self.degrees, device), self.bins, self.centre, held, scale=self.scale
        )

    def _sparse(self) -> Sparse:
        from scipy.sparse import csr_array

        views = len(self.degrees)
        columns, weights = (np.empty((views, 2, self._pixels), kind) for kind in (np.int32, np.float32))
        for view, (index, share) in enumerate(self._footprints()):
            for side, weight in enumerate((1 - share, share)):
                landed = index + (side - GUARD)
                inside = landed.clip(0, self.bins - 1)
                weights[view, side] = weight * (inside == landed) / self.scale
                columns[view, side] = inside + self.bins * view
        by_pixel = [each.transpose(2, 0, 1).ravel() for each in (weights, columns)]
        pointers = np.arange(0, columns.size + 1, 2 * views, dtype=np.int32)
        transpose = csr_array((*by_pixel, pointers), (self._pixels, views * self.bins))
        transpose.eliminate_zeros()
        return Sparse((1, *self.shape[1:]), transpose.T.tocsr(), transpose, np.ones(views * self.bins))

    def forward(self, x: Batch) -> Batch:
        if self.held is not None:
            return self.held.forward(x.reshape(-1, self._pixels)).reshape(len(x), -1)
        xp, width = array_namespace(x), self.bins + 2 * GUARD
        planes, views = x.reshape(-1, self._pixels), []
        for index, share in self._footprints():
            whole, upper = (scatter_add(part, index, width) for part in (planes, planes * share))
            views.append((whole - upper)[:, GUARD:-GUARD] + upper[:, GUARD - 1 : -GUARD - 1])
        return xp.concat(views, axis=1).reshape(len(x), -1) / self.scale

    def adjoint(self, y: Batch) -> Batch:
        if self.held is not None:
            return self.held.adjoint(y.reshape(-1, self.held.m)).reshape(len(y), -1)
        xp, planes = array_namespace(y), len(y) * self.shape[0]
        views = xp.zeros((planes, len(self.degrees), self.bins + 2 * GUARD), dtype=y.dtype, device=y.device)
        views[:, :, GUARD:-GUARD] = y.reshape(planes, -1, self.bins) / self.scale
        slopes = xp.roll(views, -1, axis=2) - views
        total = xp.zeros((planes, self._pixels), dtype=y.dtype, device=y.device)
        for view, (index, share) in enumerate(self._footprints()):
            rise = gather(slopes[:, view], index)
            rise *= share
            total += rise
            total += gather(views[:, view], index)
        return xp.reshape(total, (len(y), -1))

    def precondition(self, residual: Batch, ridge: Batch) -> Batch:
        """The ramp filter, levelled off at the frequency above which views no longer overlap."""
        xp, length = array_namespace(residual), 2 * self.bins
        frequency = xp.fft.rfftfreq(length, dtype=residual.dtype, device=residual.device)
        gram = 0.5 + len(self.degrees) / (math.pi * (frequency + 1 / length) * self.scale**2)
        spectrum = xp.fft.rfft(residual.reshape(len(residual), -1, self.bins), n=length)
        return xp.fft.irfft(spectrum / (gram + ridge[:, :, None]), n=length)[..., : self.bins].reshape(
            residual.shape
        )

    def _footprints(self) -> Iterator[tuple[Batch, Batch]]:
        """For each view: each pixel's lower bin, and the upper bin's share."""
        xp, device, width = array_namespace(self.degrees), self.degrees.device, self.bins + 2 * GUARD
        row, column = (
            xp.arange(side, dtype=self.degrees.dtype, device=device) - (side - 1) / 2
            for side in self.shape[1:]
        )
        for some in pieces(len(self.degrees), 4 * self._pixels):
            angles = self.degrees[some, None] * (math.pi / 180)
            acrosses, downs = self.centre + GUARD + column * xp.cos(angles), row * xp.sin(angles)
            for across, down in zip(acrosses, downs, strict=True):
                place = (across - down[:, None]).reshape(-1).clip(0, width - 2)
                lower = xp.floor(place)
                place -= lower
                yield xp.astype(lower, xp.int64), place


class _Compiled(Radon):
    """For tensors on a CPU."""

    @cached_property
    def _geometry(self) -> Batch:
        xp, (_, height, width) = array_namespace(self.degrees), self.shape
        cos, sin = (each(self.degrees * (math.pi / 180)) for each in (xp.cos, xp.sin))
        first = self.centre - (width - 1) / 2 * cos + (height - 1) / 2 * sin
        return xp.stack([first, cos, sin], axis=1)

    def forward(self, x: Batch) -> Batch:
        from genrecon.kernels.radon import project

        planes = x.reshape(-1, *self.shape[1:])
        views = [project(planes, self._geometry[some], self.bins) for some in self._some_views()]
        return array_namespace(x).concat(views, axis=1).reshape(len(x), -1) / self.scale

    def adjoint(self, y: Batch) -> Batch:
        from genrecon.kernels.radon import back_project

        views = y.reshape(-1, len(self.degrees), self.bins) / self.scale
        parts = (
            back_project(views[:, some], self._geometry[some], *self.shape[1:]) for some in self._some_views()
        )
        return reduce(add, parts).reshape(len(y), -1)

    def _some_views(self) -> Iterator[slice]:
        return pieces(len(self.degrees), 1 + self._pixels // KERNEL_GAIN)


def radon(spec: sensing.Radon, shape: Shape, m: int) -> Radon:
    bins = m // shape[0] // len(spec.angles)
    return Radon(
        shape, np.array(spec.angles) % 360, bins, spec.axis(bins), scale=math.prod(shape[1:]) ** 0.25
    )
