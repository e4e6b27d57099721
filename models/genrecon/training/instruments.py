"""Random instruments of every kind, on which a corrector is trained."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from genrecon.operators import Operator, array_id, build
from genrecon.operators.spokes import radial_mask
from genrecon.schema import sensing
from genrecon.schema.arrays import Array
from genrecon.schema.base import Shape


class Instrument(NamedTuple):
    operator: Operator
    exact: float  # the share of its problems that have no noise


def log_uniform(random: Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def _blocks(random: Generator, shape: Shape) -> Instrument:
    side, seed = int(random.choice([16, 22, 30, 32, 33, 33])), int(random.integers(2**31))
    kinds = (
        sensing.Gaussian(seed=seed, block=side),
        sensing.Bernoulli(seed=seed, block=side, values="binary"),
        sensing.Hadamard(block=16),
    )
    spec = kinds[random.choice(3, p=[0.82, 0.12, 0.06])]
    rows = round(math.prod(spec.block_shape(shape)) * 0.01 * 50 ** random.beta(2.2, 1.4))
    return Instrument(build(spec, shape, rows * spec.blocks(shape)), 0.65)


def _hadamard(random: Generator, shape: Shape) -> Instrument:
    specs = (sensing.Hadamard(), sensing.Hadamard(order="cake-cutting"), sensing.Hadamard(order="walsh"))
    m = shape[0] * round(shape[1] * shape[2] * log_uniform(random, 0.03, 0.6))
    return Instrument(build(specs[random.choice(3, p=[0.6, 0.33, 0.07])], shape, m), 0.5)


def _mask(random: Generator, shape: Shape) -> Instrument:
    share = min(1, log_uniform(random, 0.04, 1.5))
    spec = sensing.Mask(seed=int(random.integers(2**31)))
    return Instrument(build(spec, shape, round(share * math.prod(shape))), 0.6 * (share < 0.8))


def _downsample(random: Generator, shape: Shape) -> Instrument:
    return Instrument(build(sensing.Downsample(factor=int(random.choice([2, 2, 4]))), shape), 0.55)


def _blur(random: Generator, shape: Shape) -> Instrument:
    """Gaussian, defocused, shaken, or scattered as by a lensless camera."""
    radius, kind = np.hypot(*np.mgrid[-8:9, -8:9]), random.choice(4, p=[0.55, 0.15, 0.2, 0.1])
    path = random.normal(size=(200, 2)).cumsum(0).cumsum(0)
    path = (path - path.mean(0)) * random.uniform(4, 8) / np.ptp(path, axis=0).max()
    kernel = (
        np.exp(-((radius / log_uniform(random, 0.7, 2.8)) ** 2) / 2),
        (log_uniform(random, 1.5, 5) - radius).clip(0, 1),
        np.histogram2d(path[:, 0], path[:, 1], 17, [(-8.5, 8.5)] * 2)[0],
        random.random((31, 31)) ** 40,
    )[kind]
    kernel = kernel / kernel.sum()
    boundary = random.choice(["reflect", "circular", "zeros"], p=[0.7, 0.15, 0.15])
    stride = 2 if kind == 0 and random.random() < 0.3 else 1
    fields = {"kernel": array_id(kernel), "boundary": str(boundary), "stride": stride}
    return Instrument(build(sensing.Convolution.model_validate(fields), shape, None, kernel), 0.12)


def _k_space(random: Generator, side: int, kind: int) -> Array:
    """Spokes, points of falling density, or lines."""
    share, frequency = log_uniform(random, 0.08, 0.45), abs(np.fft.fftfreq(side))
    if kind == 0:
        return radial_mask(side, share, random.random() * random.integers(2))
    if kind == 1:
        distance = np.hypot(frequency[:, None], frequency)
        score = random.random((side, side)) * (distance > 0) * distance ** random.uniform(1, 2.5)
    else:
        score = np.tile(random.random(side) * (frequency > 0.04) * (frequency + 0.05), (side, 1))
    return np.asarray(score <= np.quantile(score, max(share, 0.18 * (kind == 2))))


def _mri(random: Generator, shape: Shape) -> Instrument:
    mask = _k_space(random, shape[1], random.choice(3, p=[0.6, 0.2, 0.2]))
    spec = sensing.Fourier(mask=array_id(mask), image="real" if random.random() < 0.7 else "complex")
    return Instrument(build(spec, (1, *shape[1:]), None, mask), 0.65)


def _coils(random: Generator, shape: Shape) -> Instrument:
    mask, place = _k_space(random, shape[1], random.choice([1, 2, 2])), np.linspace(-1, 1, shape[1])
    coils = random.uniform(1.2, 2) * np.exp(2j * np.pi * (np.arange(4) + random.random()) / 4)
    # The field of a straight wire beside the image.
    maps = 1 / (place + 1j * place[:, None] - 1.2 * coils[:, None, None])
    maps /= np.linalg.norm(maps, axis=0)
    spec = sensing.Fourier(mask=array_id(mask), coils=array_id(maps))
    return Instrument(build(spec, (1, *shape[1:]), None, mask, maps), 0.1)


def _ct(random: Generator, shape: Shape) -> Instrument:
    views, span = round(shape[1] * log_uniform(random, 0.08, 0.7)), 180 if random.random() < 0.88 else 120
    angles = (np.arange(views) + random.random() * random.integers(2)) * span / views
    spec = sensing.Radon(angles=tuple(angles), bins=math.ceil(1.42 * shape[1]))
    return Instrument(build(spec, shape), 0.35)


_SHARES: dict[Callable[[Generator, Shape], Instrument], float] = {
    _blocks: 0.22,
    _hadamard: 0.14,
    _mask: 0.08,
    _downsample: 0.07,
    _blur: 0.18,
    _mri: 0.18,
    _coils: 0.04,
    _ct: 0.09,
}


def instrument(random: Generator, shape: Shape) -> Instrument:
    """For square images whose side is a power of two. MRI makes its images grey."""
    return list(_SHARES)[random.choice(len(_SHARES), p=list(_SHARES.values()))](random, shape)
