"""Chosen coefficients of a separable transform: Hadamard patterns, masks and block means."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from genrecon.operators.backend import Batch, array_namespace, gather, scatter_add
from genrecon.operators.base import Operator, positions
from genrecon.schema.arrays import Array
from genrecon.schema.base import Shape
from genrecon.schema.sensing import Downsample, Hadamard, Mask, padded

# The largest side of a matrix that the fast Walsh-Hadamard transform multiplies by.
RADIX = 64


@dataclass(frozen=True, eq=False)
class Separable(Operator):
    """The entries `picks` of left @ X @ right.T, taken over all channels X. With no sides, of X itself."""

    left: Batch
    right: Batch
    picks: Batch
    orthonormal: bool  # the rows of left and of right are
    distinct: bool  # no entry is picked twice

    @property
    def m(self) -> int:
        return len(self.picks)

    @property
    def direct(self) -> bool:
        return self.orthonormal and self.distinct

    def forward(self, x: Batch) -> Batch:
        return gather(self._transformed(x.reshape(-1, *self.shape[1:])).reshape(len(x), -1), self.picks)

    def adjoint(self, y: Batch) -> Batch:
        sides = self.shape[1:] if self.left is None else (len(self.left), len(self.right))
        planes = scatter_add(y, self.picks, self.shape[0] * math.prod(sides)).reshape(-1, *sides)
        return self._restored(planes).reshape(len(y), -1)

    def _transformed(self, planes: Batch) -> Batch:
        """left @ planes @ right.T. Subclasses have faster ways to it than those products."""
        return planes

    def _restored(self, planes: Batch) -> Batch:
        """The adjoint of `_transformed`."""
        return planes

    def precondition(self, residual: Batch, ridge: Batch) -> Batch:
        return residual / (1 + ridge)


class _BlockMeans(Separable):
    @property
    def _factor(self) -> int:
        return self.shape[1] // len(self.left)

    def _transformed(self, planes: Batch) -> Batch:
        factor = self._factor
        rows = planes.reshape(len(planes), -1, factor, self.shape[2]).sum(2)
        return sum(rows[:, :, first::factor] for first in range(factor)) / factor

    def _restored(self, planes: Batch) -> Batch:
        xp, factor, (count, height, width) = array_namespace(planes), self._factor, planes.shape
        spread = xp.broadcast_to(planes[:, :, None, :, None] / factor, (count, height, factor, width, factor))
        return xp.reshape(spread, (count, *self.shape[1:]))


class Walsh(Separable):
    @cached_property
    def has_spectral_gaps(self) -> bool:
        """Whether any of the 4 × 4 coarsest patterns is missing, as under a random or the natural order."""
        xp, rows, columns = array_namespace(self.picks), len(self.left), len(self.right)
        down, across = (max(1, side // 4) for side in (rows, columns))
        shown = self.picks % (rows * columns)
        coarse = shown[(shown // columns % down == 0) & (shown % across == 0)]
        return len(xp.unique_values(coarse)) < rows // down * (columns // across)

    def _transformed(self, planes: Batch) -> Batch:
        xp, (_, height, width) = array_namespace(planes), self.shape
        whole = xp.zeros(
            (len(planes), len(self.left), len(self.right)), dtype=planes.dtype, device=planes.device
        )
        whole[:, :height, :width] = planes
        return self._butterflies(whole)

    def _restored(self, planes: Batch) -> Batch:
        return self._butterflies(planes)[:, : self.shape[1], : self.shape[2]]

    def _butterflies(self, planes: Batch) -> Batch:
        """Sylvester's matrix is a Kronecker power of its own corner, so it is applied in short stages."""
        shape, after = planes.shape, 1
        for matrix in (self.right, self.left):
            rest = len(matrix)
            while rest > 1:
                size = min(rest, RADIX, padded(matrix.shape[1] + 1) // 2)
                corner = matrix[:size, :size] * (len(matrix) / size) ** 0.5
                parts = planes.reshape(-1, size, after)
                planes = parts[:, :, 0] @ corner if after == 1 else corner @ parts
                rest, after = rest // size, after * size
        return planes.reshape(shape)


def _distinct(picks: Array) -> bool:
    return bool(np.bincount(picks).max() == 1)


def sylvester(side: int) -> Array:
    index = np.arange(side)
    return np.asarray(1.0 - 2.0 * (np.bitwise_count(index[:, None] & index) % 2))


def _numbering(spec: Hadamard, rows: int, columns: int) -> Array:
    """The natural (Sylvester) number of each pattern, listed in the spec's order."""
    order = spec.order or ("sequency" if spec.indices is None else "natural")
    if order == "natural":
        return np.arange(rows * columns)
    if order == "random":
        return np.random.RandomState(spec.seed).permutation(rows * columns)
    down, across = ((np.diff(sylvester(side)) != 0).sum(1) for side in (rows, columns))
    down = down[:, None]
    if order == "cake-cutting":
        return np.argsort((down + 1) * (across + 1), axis=None, kind="stable")
    return np.argsort(
        down * columns + across if order == "walsh" else (down + across) * rows + down, axis=None
    )


def hadamard(spec: Hadamard, shape: Shape, m: int) -> Separable:
    """On the whole of `shape`, whatever the spec's `block`."""
    channels, height, width = shape
    rows, columns = padded(height), padded(width)
    numbering = _numbering(spec, *((columns, rows) if spec.layout == "column-major" else (rows, columns)))
    count = m // channels // (1 + spec.split)
    shown = numbering[:count] if spec.indices is None else numbering[list(spec.indices)]
    shown = positions((1, rows, columns), spec.layout)[shown]
    picks = np.arange(channels)[:, None] * rows * columns + shown
    norm = math.sqrt(rows * columns)
    return Walsh(
        shape,
        sylvester(rows)[:, :height] / math.sqrt(rows),
        sylvester(columns)[:, :width] / math.sqrt(columns),
        (picks.T if spec.layout == "hwc" else picks).ravel(),
        orthonormal=(rows, columns) == (height, width),
        distinct=_distinct(shown),
        scale=spec.scale * norm if spec.scale else norm if spec.split else 1.0,
        split=spec.split,
    )


def mask(spec: Mask, shape: Shape, m: int) -> Separable:
    if spec.indices is None:
        read = np.sort(np.random.RandomState(spec.seed).permutation(math.prod(shape))[:m])
    else:
        read = np.array(spec.indices)
    return Separable(shape, None, None, positions(shape, spec.layout)[read], True, _distinct(read))


def downsample(spec: Downsample, shape: Shape) -> Separable:
    factor = spec.factor
    left, right = (np.eye(side // factor).repeat(factor, axis=1) / math.sqrt(factor) for side in shape[1:])
    picks = positions((shape[0], len(left), len(right)), spec.layout)
    return _BlockMeans(shape, left, right, picks, True, True, scale=1 / factor)
