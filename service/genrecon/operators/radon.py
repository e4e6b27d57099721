"""Parallel-beam CT. Each pixel is shared linearly between the two bins nearest to where it lands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from genrecon.operators.backend import Batch, array_namespace, gather, scatter_add
from genrecon.operators.base import Operator
from genrecon.operators.cancelling import pieces
from genrecon.operators.sparse import Sparse
from genrecon.schema import sensing
from genrecon.schema.base import Shape

if TYPE_CHECKING:
    import torch

# The most pixels × views for which a device holds A as a sparse matrix, which is several times faster.
MOST_HELD = 2**24
# Bins added at each end of a view, which catch what misses the detector.
GUARD = 2


def matrix_bytes(pixels: int, views: int) -> int:
    """Of the sparse matrix and its transpose on a device; 0 if they are too large to hold."""
    return 32 * pixels * views if pixels * views <= MOST_HELD else 0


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

    @property
    def _pixels(self) -> int:
        return self.shape[1] * self.shape[2]

    @property
    def nbytes(self) -> int:
        return matrix_bytes(self._pixels, len(self.degrees))

    def to(self, device: "torch.device") -> Self:
        return replace(super().to(device), held=self._sparse().to(device) if self.nbytes else None)

    def _sparse(self) -> Sparse:
        from scipy.sparse import csr_array

        views, width = len(self.degrees), self.bins + 2 * GUARD
        columns, weights = (np.empty((self._pixels, views, 2), kind) for kind in (np.int32, np.float32))
        first = 0
        for index, share in self._footprints():
            some, first = slice(first, first + len(share)), first + len(share)
            lower = (index.reshape(share.shape) % width - GUARD).astype(np.int32)
            for side, weight in enumerate((1 - share, share)):
                inside = (lower + side).clip(0, self.bins - 1)
                weights[:, some, side] = (weight * (inside == lower + side) / self.scale).T
                columns[:, some, side] = inside.T + self.bins * np.arange(views)[some]
        pointers = np.arange(0, columns.size + 1, 2 * views, dtype=np.int32)
        transpose = csr_array((weights.ravel(), columns.ravel(), pointers), (self._pixels, views * self.bins))
        transpose.eliminate_zeros()
        return Sparse((1, *self.shape[1:]), transpose.T.tocsr(), transpose, np.ones(views * self.bins))

    def forward(self, x: Batch) -> Batch:
        if self.held is not None:
            return self.held.forward(x.reshape(-1, self._pixels)).reshape(len(x), -1)
        xp, width = array_namespace(x), self.bins + 2 * GUARD
        planes, views = x.reshape(-1, 1, self._pixels), []
        for index, share in self._footprints():
            upper = planes * share
            near, far = (
                scatter_add(part.reshape(len(planes), -1), index, len(share) * width).reshape(
                    len(planes), -1, width
                )
                for part in (planes - upper, upper)
            )
            views.append(near[:, :, GUARD:-GUARD] + far[:, :, GUARD - 1 : -GUARD - 1])
        return xp.concat(views, axis=1).reshape(len(x), -1) / self.scale

    def adjoint(self, y: Batch) -> Batch:
        if self.held is not None:
            return self.held.adjoint(y.reshape(-1, self.held.m)).reshape(len(y), -1)
        xp, planes = array_namespace(y), len(y) * self.shape[0]
        views = xp.zeros((planes, len(self.degrees), self.bins + 2 * GUARD), dtype=y.dtype, device=y.device)
        views[:, :, GUARD:-GUARD] = y.reshape(planes, -1, self.bins) / self.scale
        slopes, first, total = xp.roll(views, -1, axis=2) - views, 0, 0
        for index, share in self._footprints():
            near, slope = (
                gather(part[:, first : first + len(share)].reshape(planes, -1), index).reshape(
                    planes, *share.shape
                )
                for part in (views, slopes)
            )
            total, first = total + xp.sum(near + share * slope, axis=1), first + len(share)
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
        """For a few views at a time: each pixel's lower bin, and the upper bin's share [views, pixels]."""
        xp, device, width = array_namespace(self.degrees), self.degrees.device, self.bins + 2 * GUARD
        row, column = (
            xp.arange(side, dtype=self.degrees.dtype, device=device) - (side - 1) / 2
            for side in self.shape[1:]
        )
        for some in pieces(len(self.degrees), 4 * self._pixels):
            angle = self.degrees[some, None, None] * (math.pi / 180)
            place = (self.centre + GUARD + column * xp.cos(angle)) - row[:, None] * xp.sin(angle)
            place = xp.clip(place.reshape(len(angle), -1), 0, width - 2)
            lower = xp.floor(place)
            index = xp.astype(lower, xp.int64) + width * xp.arange(len(angle), device=device)[:, None]
            yield index.reshape(-1), place - lower


def radon(spec: sensing.Radon, shape: Shape, m: int) -> Radon:
    bins = m // shape[0] // len(spec.angles)
    centre = (bins - 1) / 2 if spec.centre is None else spec.centre
    return Radon(shape, np.array(spec.angles) % 360, bins, centre, scale=math.prod(shape[1:]) ** 0.25)
