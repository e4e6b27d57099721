"""Builds the operator that a description names."""

import math

import numpy as np

from genrecon.operators import seeded, separable
from genrecon.operators.base import Operator, digest, positions, power_of_two
from genrecon.operators.blocks import Blocks
from genrecon.operators.convolution import convolution
from genrecon.operators.fourier import fourier
from genrecon.operators.radon import radon
from genrecon.operators.sparse import Sparse
from genrecon.schema import sensing
from genrecon.schema.arrays import Array, Upload, dense, parts_of, require_finite, require_real
from genrecon.schema.base import InputError, Shape


def array_id(array: Upload) -> str:
    """The content hash of a user's array. Raises `InputError` if no operator could use it."""
    if array.ndim not in (2, 3) or 0 in array.shape:
        raise InputError(
            f"the array has shape {list(array.shape)}; give m × n with one flattened pattern a row, "
            "or a mask, a kernel or a stack of coil maps"
        )
    values, *structure = parts_of(array)
    if values.size:
        require_finite(values)
    if not values.any():
        raise InputError("the array is all zeros, so it measures nothing")
    return digest(values, *structure, *([np.array(array.shape)] if structure else []))


def build(
    spec: sensing.Sensing, shape: Shape, m: int | None = None, *arrays: Upload, readings: Array | None = None
) -> Operator:
    """The operator that takes m measurements of an image of `shape`.

    `m` may be left out where the description fixes it. `arrays` are those that `spec.uploads()` names.
    `readings` is one image's y, for an operator that calibrates itself.
    """
    fields = list(spec.uploads())
    if len(arrays) != len(fields):
        raise InputError(f"sensing: pass the arrays of {fields} beside the request, and no others")
    if isinstance(spec, sensing.Fourier):
        spec.check(shape, m or 0)
        spec.check_uploads([array.shape for array in arrays], shape, m or 0)
        return fourier(spec, shape, m, dense(arrays[0]), dense(arrays[1]) if arrays[1:] else None, readings)
    for array in arrays:
        require_real(array)
    if isinstance(spec, sensing.Matrix):
        spec = spec.for_columns(arrays[0].shape[-1], shape)
        m = m or arrays[0].shape[0] * spec.blocks(shape)
    if m is None:
        m = spec.implied_m(shape)
    if m is None or m < 1:
        raise InputError(f"m: say how many measurements the {spec.kind} operator takes (at least 1)")
    spec.check(shape, m)
    spec.check_uploads([array.shape for array in arrays], shape, m)
    match spec:
        case sensing.Mask():
            return separable.mask(spec, shape, m)
        case sensing.Downsample():
            return separable.downsample(spec, shape)
        case sensing.Radon():
            return radon(spec, shape, m)
        case sensing.Convolution():
            return convolution(spec, shape, dense(arrays[0]))
        case sensing.Hadamard(block=None):
            return separable.hadamard(spec, shape, m)
        case sensing.Matrix(block=None) if not isinstance(arrays[0], np.ndarray):
            return Sparse.of(shape, arrays[0].tocsr()[:, np.argsort(positions(shape, spec.layout))])
    return _blocks(spec, shape, m // spec.blocks(shape), *arrays)


def _blocks(
    spec: sensing.Gaussian | sensing.Bernoulli | sensing.Hadamard | sensing.Matrix,
    shape: Shape,
    rows: int,
    *arrays: Upload,
) -> Blocks:
    block = spec.block_shape(shape)
    match spec:
        case sensing.Hadamard():
            entries = separable.hadamard(spec, block, rows).matrix()
        case sensing.Gaussian():
            entries = seeded.gaussian(spec, rows, math.prod(block))
        case sensing.Bernoulli():
            entries = seeded.bernoulli(spec, rows, math.prod(block))
        case sensing.Matrix():
            entries = dense(arrays[0]).astype(np.float64)
    if spec.layout != "chw" and not isinstance(spec, sensing.Hadamard):
        entries = entries[:, np.argsort(positions(block, spec.layout))]
    scale = power_of_two(float(np.linalg.norm(entries)) / math.sqrt(len(entries)))
    entries /= scale
    return Blocks(shape, block, entries, scale=scale, split=isinstance(spec, sensing.Hadamard) and spec.split)
