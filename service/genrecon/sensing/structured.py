"""Operators that never need their matrix: Hadamard patterns, masks and block means."""

import math

import numpy as np

from genrecon.schema.arrays import Array
from genrecon.schema.base import Shape
from genrecon.schema.sensing import Downsample, Hadamard, Mask, padded
from genrecon.sensing.operator import Separable, positions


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
    down, across = np.repeat(down, columns), np.tile(across, rows)
    return np.lexsort((across, down) if order == "walsh" else (down, down + across))


def hadamard(spec: Hadamard, shape: Shape, m: int) -> Separable:
    channels, height, width = shape
    rows, columns = padded(height), padded(width)
    numbering = _numbering(spec, *((columns, rows) if spec.layout == "column-major" else (rows, columns)))
    shown = numbering[: m // spec.readings(shape)] if spec.indices is None else numbering[list(spec.indices)]
    shown = positions((1, rows, columns), spec.layout)[shown]
    picks = np.arange(channels)[:, None] * rows * columns + shown
    scale = spec.scale or (1.0 if spec.split else 1 / math.sqrt(rows * columns))
    left, right = scale * sylvester(rows)[:, :height], sylvester(columns)[:, :width]
    return Separable(shape, left, right, (picks.T if spec.layout == "hwc" else picks).ravel(), spec.split)


def mask(spec: Mask, shape: Shape, m: int) -> Separable:
    if spec.indices is None:
        read = np.sort(np.random.RandomState(spec.seed).permutation(math.prod(shape))[:m])
    else:
        read = np.array(spec.indices)
    return Separable(shape, np.eye(shape[1]), np.eye(shape[2]), positions(shape, spec.layout)[read])


def downsample(spec: Downsample, shape: Shape) -> Separable:
    left, right = (
        np.eye(side // spec.factor).repeat(spec.factor, axis=1) / spec.factor for side in shape[1:]
    )
    return Separable(shape, left, right, positions((shape[0], len(left), len(right)), spec.layout))
