"""Seeded random matrices. They are drawn on the host, so no device changes them."""

import math
from collections.abc import Callable

import numpy as np

from genrecon.operators.cancelling import pieces
from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError
from genrecon.schema.sensing import Bernoulli, Gaussian


def gaussian(spec: Gaussian, m: int, n: int) -> Array:
    size = (n, m) if spec.transposed else (m, n)
    if spec.rng == "numpy":
        entries = _drawn(np.random.RandomState(spec.seed).standard_normal, size)
    elif spec.rng == "numpy-pcg64":
        entries = _drawn(np.random.default_rng(spec.seed).standard_normal, size)
    else:
        entries = _torch_normal(spec.seed, size)
    entries = entries.T if spec.transposed else entries
    return entries / math.sqrt(m) if spec.scale is None else entries * spec.scale


def _drawn(draw: Callable[[int], Array], size: tuple[int, int]) -> Array:
    """NumPy's streams give the same numbers in pieces as at once."""
    entries = np.empty(math.prod(size))
    for piece in pieces(entries.size, 1):
        entries[piece] = draw(piece.stop - piece.start)
    return entries.reshape(size)


def _torch_normal(seed: int, size: tuple[int, int]) -> Array:
    try:
        import torch
    except ImportError as error:
        raise InputError("sensing.rng: drawing a 'torch-cpu' matrix here needs torch installed") from error
    return (
        torch.randn(size, generator=torch.Generator().manual_seed(seed), dtype=torch.float32).double().numpy()
    )


def bernoulli(spec: Bernoulli, m: int, n: int) -> Array:
    flips = (_drawn(np.random.RandomState(spec.seed).random_sample, (m, n)) < 0.5).astype(np.float64)
    if spec.values == "binary":
        return flips * (spec.scale or 1.0)
    return (2 * flips - 1) * (spec.scale or 1 / math.sqrt(m))
