"""The soak's jobs: mostly tiny ones, with every operator and a large colour image now and then."""

from typing import Any

import numpy as np

from genrecon.client import Sensor
from genrecon.schema.arrays import Upload
from genrecon.schema.base import Shape
from genrecon.schema.request import Request

OPERATOR_EVERY, LARGE_EVERY = 20, 1000
KINDS = (
    "gaussian",
    "bernoulli",
    "hadamard",
    "mask",
    "downsample",
    "matrix",
    "fourier",
    "radon",
    "convolution",
)


def scene(shape: Shape) -> np.ndarray:
    """Smooth shading with a bright disc, in [0, 1]."""
    channel, row, column = np.indices(shape) / np.reshape(shape, (3, 1, 1, 1))
    disc = np.hypot(row - 0.4, column - 0.55) < 0.25
    return np.asarray(0.3 + 0.2 * np.sin(5 * row + 3 * column + 2 * channel) + 0.4 * disc)


def sensor_of(kind: str, shape: Shape, rng: np.random.Generator, block: int = 8) -> Sensor:
    """An operator of that kind, with about a quarter as many readings as pixels where that is a choice."""
    seed, quarter, views = int(rng.integers(2**32)), int(np.prod(shape)) // 4, np.arange(0, 180, 10.0)
    fields: dict[str, Any]
    m: int | None
    match kind:
        case "gaussian" | "bernoulli":
            fields, m = {"seed": seed, "block": block}, quarter
        case "mask":
            fields, m = {"seed": seed}, quarter
        case "hadamard":
            fields, m = {}, quarter
        case "downsample":
            fields, m = {"factor": 2}, None
        case "matrix":
            fields, m = {"id": rng.normal(size=(block**2 // 4, block**2)), "block": block}, None
        case "fourier":
            mask = rng.random(shape[1:]) < 0.25
            mask[0, 0] = True
            fields, m = {"mask": mask}, None
        case "radon":
            fields, m = {"angles": views, "bins": max(shape[1:]) * 3 // 2}, None
        case _:
            fields, m = {"kernel": rng.dirichlet(np.ones(25)).reshape(5, 5)}, None
    return Sensor({"kind": kind, **fields}, shape, m)


def job(seed: int, number: int, side: int) -> tuple[Request, list[Upload]]:
    """A request whose seed is its `number`, and its uploads. A large image has `side` pixels a side."""
    rng = np.random.default_rng([seed, number])
    fields: dict[str, Any] = {"model": "natural", "effort": "fast", "seed": number}
    if number % LARGE_EVERY == 41:
        sensor = sensor_of("gaussian", (3, side, side), rng, block=32)
    elif number % OPERATOR_EVERY == 0:
        height, width = 8 * rng.integers(2, 6, size=2)
        kind = KINDS[(seed + number // OPERATOR_EVERY) % len(KINDS)]
        sensor = sensor_of(kind, (1, int(height), int(width)), rng)
    else:
        sensing = {"kind": "gaussian", "seed": int(rng.integers(2**32))}
        sampler = {"steps": int(rng.integers(2, 8)), "chains": 1}
        fields = {
            "model": "mnist-vae",
            "sensing": sensing,
            "sampler": sampler,
            "refine": "none",
            "seed": number,
        }
        return Request(**fields, measurements=rng.normal(size=16)), []
    y = sensor.measure(scene(sensor.shape))
    return Request(**fields, shape=sensor.shape, sensing=sensor.spec, measurements=y), sensor.uploads
