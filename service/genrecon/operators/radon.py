"""Parallel-beam CT. Each pixel is shared linearly between the two bins nearest to where it lands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from genrecon.operators.backend import Batch, array_namespace, gather, scatter_add
from genrecon.operators.base import Operator
from genrecon.schema import sensing
from genrecon.schema.base import Shape

# Pixels × views: of one pass over the image, and of the footprints that are kept rather than recomputed.
CHUNK, CACHED = 2**18, 2**24
# Bins added at each end of a view, which catch what misses the detector.
GUARD = 2


@dataclass(frozen=True, eq=False)
class Radon(Operator):
    """y runs over channel, angle and bin."""

    degrees: Batch
    bins: int
    centre: float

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
        return 12 * min(CACHED, self._pixels * len(self.degrees))

    def forward(self, x: Batch) -> Batch:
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
        return iter(self._kept) if self._pixels * len(self.degrees) <= CACHED else self._computed()

    @cached_property
    def _kept(self) -> list[tuple[Batch, Batch]]:
        return list(self._computed())

    def _computed(self) -> Iterator[tuple[Batch, Batch]]:
        """For a few views at a time: each pixel's lower bin, and the upper bin's share [views, pixels]."""
        xp, device, width = array_namespace(self.degrees), self.degrees.device, self.bins + 2 * GUARD
        row, column = (
            xp.arange(side, dtype=self.degrees.dtype, device=device) - (side - 1) / 2
            for side in self.shape[1:]
        )
        step = max(1, CHUNK // self._pixels)
        for first in range(0, len(self.degrees), step):
            angle = self.degrees[first : first + step, None, None] * (math.pi / 180)
            place = (self.centre + GUARD + column * xp.cos(angle)) - row[:, None] * xp.sin(angle)
            place = xp.clip(place.reshape(len(angle), -1), 0, width - 2)
            lower = xp.floor(place)
            index = xp.astype(lower, xp.int64) + width * xp.arange(len(angle), device=device)[:, None]
            yield index.reshape(-1), place - lower


def radon(spec: sensing.Radon, shape: Shape, m: int) -> Radon:
    bins = m // shape[0] // len(spec.angles)
    centre = (bins - 1) / 2 if spec.centre is None else spec.centre
    return Radon(shape, np.array(spec.angles) % 360, bins, centre, scale=math.prod(shape[1:]) ** 0.25)
