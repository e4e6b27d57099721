"""From an instrument's readings y = gain · A x + offset + noise to the solver's target, in x's units."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from genrecon.operators import Operator
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request
from genrecon.solvers import faults, spectrum
from genrecon.solvers.detectors import mended
from genrecon.solvers.highlights import Highlights
from genrecon.solvers.likelihood import Variance
from genrecon.solvers.recover import Readings
from genrecon.solvers.steps import Steps

# The usual values of white, at which a scene and not the detector may have been clipped.
WHITES = (1.0, 255.0, 65535.0)


class Calibration(NamedTuple):
    """What turns the solver's figures back into y's units. The arrays have one number for each image."""

    unit: float  # of the target
    noise_gain: float  # from the noise of one reading to that of the target's
    offset: Array
    mean_reading: Array  # less the offset
    flat_top: Array  # the share of readings that lie at a ceiling, and are used all the same
    filled: Array  # the share of readings that were faulty, and are filled in from the others
    highlights: Highlights | None  # the part of the images that the solver is not given


def interpret(
    request: Request,
    images: slice,
    operator: Operator,
    to_real: Callable[[Array], tuple[Array, float]],
    known: spectrum.Responses,
) -> Steps[tuple[Readings, Calibration]]:
    y, device = request.measurements[images], known.noise.device
    offset = np.full(len(y), request.offset if isinstance(request.offset, float) else 0.0)
    gain = request.gain if isinstance(request.gain, float) else 1.0
    folded, noise_gain = to_real(y - offset[:, None])
    unit, plain = gain * operator.scale, folded.shape == y.shape
    target = torch.tensor(folded, dtype=torch.float64, device=device) / unit
    constant = spectrum.flat_fit(operator, torch.ones(1, operator.m, device=device))[1]
    # Under a mask or a blur, a constant y is a uniform image: an offset is brightness, and a ceiling is
    # white.
    averaging = bool(constant.square().mean() < 1e-6)

    at_ceiling = torch.zeros_like(target, dtype=torch.bool)
    if plain:
        at_ceiling = faults.saturated(target, request.pixel_range is not None)
    target, unused, filled, highlights = yield from mended(operator, known, target, at_ceiling & averaging)
    unused = unused | (at_ceiling & (not averaging))
    flat_top = (at_ceiling & ~unused & ~filled).float().mean(1).cpu().numpy()
    if flat_top.any():
        flat_top *= ~_at_white(operator, target, request)
    if plain and not averaging and not isinstance(request.offset, float):
        found = yield from faults.offset(operator, known, target, constant, asked=request.offset == "auto")
        target, offset = target - found, unit * found[:, 0].cpu().numpy()

    mean_reading = abs(y.real.mean(1) - offset) + 1e-30
    column = target.new_ones(len(y), 1)
    declared = (noise_gain * (request.noise_std or 0) / unit) ** 2 * column
    if request.noise == "poisson":
        factor = math.nan if request.poisson_factor is None else request.poisson_factor
        scale = factor * (noise_gain / unit) ** 2 * torch.tensor(mean_reading, device=device)[:, None]
        variance = Variance(declared, column.float(), scale)
    else:
        variance = Variance(
            0 * column, column.float(), declared + (math.nan if request.noise_std is None else 0)
        )
    # The two halves of a split pattern together collect the same light, whatever the pattern.
    readings = Readings(
        target, variance, unused if unused.any() else None, poisson=request.noise == "poisson" and plain
    )
    return readings, Calibration(
        unit, noise_gain, offset, mean_reading, flat_top, filled.float().mean(1).cpu().numpy(), highlights
    )


def with_noise(readings: Readings, calibration: Calibration, noise_std: list[float]) -> Readings:
    """With each image's noise, in y's units, taken as known."""
    scale = (readings.target.new_tensor(noise_std)[:, None] * calibration.noise_gain / calibration.unit) ** 2
    return readings._replace(variance=readings.variance._replace(scale=scale))


def _at_white(operator: Operator, target: Tensor, request: Request) -> Array:
    white = operator.forward(torch.ones(1, math.prod(operator.shape), device=target.device)).mean()
    ceiling = (target.amax(1) / white).cpu().numpy()
    usual = WHITES if request.pixel_range is None else request.pixel_range[1:]
    return np.asarray(np.isclose(ceiling[:, None], usual, rtol=0.01).any(1))
