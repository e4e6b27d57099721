"""Chosen coefficients of a separable transform: Hadamard patterns, masks and block means."""

import math
from dataclasses import dataclass

import numpy as np

from genrecon.operators.backend import Batch, gather, scatter_add
from genrecon.operators.base import Operator, positions
from genrecon.schema.arrays import Array
from genrecon.schema.base import Shape
from genrecon.schema.sensing import Downsample, Hadamard, Mask, padded


@dataclass(frozen=True, eq=False)
class Separable(Operator):
    """The entries `picks` of left @ X @ right.T, taken over all channels X. With no sides, of X itself."""

    left: Batch | None
    right: Batch | None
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
        if self.left is not None and self.right is not None:
            x = (self.left @ (x.reshape(-1, *self.shape[1:]) @ self.right.T)).reshape(len(x), -1)
        return gather(x, self.picks)

    def adjoint(self, y: Batch) -> Batch:
        if self.left is None or self.right is None:
            return scatter_add(y, self.picks, math.prod(self.shape))
        height, width = len(self.left), len(self.right)
        planes = scatter_add(y, self.picks, self.shape[0] * height * width).reshape(-1, height, width)
        return (self.left.T @ (planes @ self.right)).reshape(len(y), -1)

    def precondition(self, residual: Batch, ridge: Batch) -> Batch:
        return residual / (1 + ridge)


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
    return Separable(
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
    return Separable(shape, left, right, picks, True, True, scale=1 / factor)
