"""Builds the operator that a description names."""

import math

import numpy as np

from genrecon.schema.arrays import Array, require_finite
from genrecon.schema.base import InputError, Shape
from genrecon.schema.sensing import Bernoulli, Downsample, Gaussian, Hadamard, Mask, Matrix, Sensing
from genrecon.sensing import dense, structured
from genrecon.sensing.operator import Dense, Operator, digest, positions


def matrix_id(matrix: Array) -> str:
    """The content hash of a user's matrix. Raises `InputError` if it cannot serve as A."""
    if matrix.ndim != 2 or matrix.size == 0:
        raise InputError(
            f"the matrix has shape {list(matrix.shape)}; give m × n, one flattened pattern a row"
        )
    require_finite(matrix)
    if not matrix.any():
        raise InputError("the matrix is all zeros, so it measures nothing")
    return digest(matrix)


def build(spec: Sensing, shape: Shape, m: int | None = None, matrix: Array | None = None) -> Operator:
    """The operator that takes m measurements of an image of `shape`.

    `m` may be left out where the description fixes it. `matrix` goes with the kind of that name.
    """
    if m is None:
        m = spec.implied_m(shape) if matrix is None else len(matrix)
    if m is None or m < 1:
        raise InputError(f"m: say how many measurements the {spec.kind} operator takes (at least 1)")
    spec.check(shape, m)
    match spec:
        case Hadamard():
            return structured.hadamard(spec, shape, m)
        case Mask():
            return structured.mask(spec, shape, m)
        case Downsample():
            return structured.downsample(spec, shape)
        case Gaussian():
            entries = dense.gaussian(spec, m, math.prod(shape))
        case Bernoulli():
            entries = dense.bernoulli(spec, m, math.prod(shape))
        case Matrix():
            if matrix is None:
                raise InputError("sensing.id: pass the matrix itself beside the request")
            spec.check_stored(matrix.shape, shape, m)
            entries = matrix.astype(np.float64)
    if spec.layout != "chw":
        entries = entries[:, np.argsort(positions(shape, spec.layout))]
    return Dense(shape, entries)
