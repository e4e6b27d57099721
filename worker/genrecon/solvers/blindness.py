"""The structure that an operator hides, from the Wiener estimate's error on draws of its own prior.

A hole, a missing wedge of views or a gap near the centre of k-space hides far more than equally few scattered
readings do. The networks cannot tell, since what is left there looks like a smooth image. The constants were
fitted on Set14 and on synthetic specimens.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from genrecon.operators import Operator
from genrecon.solvers import spectrum
from genrecon.solvers.splitting import Problem
from genrecon.solvers.steps import Steps
from genrecon.solvers.wiener import wiener

NOISE, ITERATIONS, DRAWS = 1e-4, 6, 8
# Under scattered readings, the share of the error that is coarse is at most the first of these, or the second
# over the root of the readings a pixel.
USUAL_SHARE, SPARSE_SHARE = 0.06, 0.016
# With this much more, whole structures are missed, and the networks overlook this much of the finer error.
GAPPED, OVERLOOKED = 0.1, 0.6
# A hole is where the error's variance is over this many times its median, and over this floor.
UNEVEN, LEAST_HOLE = 2.0, 0.02
# Of the error in a hole, which real images fill with more than a Gaussian field does.
HOLE_WEIGHT = 1.5
# The square of a usual image's mean, over its variance.
BRIGHTNESS = 4.0
# The first draw is the only one if it has no gaps, and twice `UNEVEN` leaves less than this share in holes.
NEGLIGIBLE = 0.005


class Blindness(NamedTuple):
    coarse: Tensor  # [1, 1]: the variance of the coarse image's error, at unit amplitude
    hidden: Tensor | None  # [1, 1, H, W]: that of the error which no network foresees, at unit contrast


# They last as long as their operator.
_FOUND = WeakKeyDictionary[spectrum.Responses, Blindness]()


def contrast(images: Tensor) -> Tensor:
    """[rows, 1, 1, 1]: the variance within each channel."""
    return images.var((2, 3), correction=0, keepdim=True).mean(1, keepdim=True)


def blindness(operator: Operator, known: spectrum.Responses) -> Steps[Blindness]:
    if known in _FOUND:
        return _FOUND[known]
    random = torch.Generator(known.gain.device).manual_seed(1)
    errors, hidden = (yield from _errors(operator, known, random)), None
    holes = _in_holes(operator, local_mean(errors.whole, 11), 2 * UNEVEN)
    if (errors.coarse.sum() / _usual_share(operator)).maximum(holes.sum() / NEGLIGIBLE) > errors.whole.sum():
        for done in range(1, math.ceil(DRAWS / spectrum.draws_for(operator.shape))):
            more = yield from _errors(operator, known, random)
            errors = _Errors(*(old.lerp(new, 1 / (done + 1)) for old, new in zip(errors, more, strict=True)))
        hidden = _hidden(operator, errors)
    return _FOUND.setdefault(known, Blindness(errors.coarse_contrast.view(1, 1), hidden))


class _Errors(NamedTuple):
    """Means over some draws."""

    whole: Tensor  # [1, 1, H, W]: the squared error
    coarse: Tensor  # the same, of its coarse part
    coarse_contrast: Tensor
    contrast: Tensor  # of the draws themselves
    brightness: Tensor  # the share of their channels' squared means that is missed


def _errors(operator: Operator, known: spectrum.Responses, random: torch.Generator) -> Steps[_Errors]:
    shape, device = operator.shape, known.gain.device
    gain = spectrum.power(shape, spectrum.EXPONENTS[1], device).sqrt()
    draws = spectrum.filtered(spectrum.white_draws(shape, random, device), gain)
    ones = draws.new_ones(len(draws), 1)
    problem = Problem(operator, operator.forward(draws.flatten(1)), NOISE * ones)
    state = yield from wiener(problem, known, spectrum.WHITE * ones, ITERATIONS)
    error = (state.image + state.removed).view_as(draws) - draws
    if operator.support is not None:
        error = error * operator.support.view(shape)
    low_pass = torch.exp(-2 * (spectrum.frequencies(*shape[1:], device) / spectrum.COARSE).square())
    coarse = spectrum.filtered(error, low_pass)
    missed, brightness = (each.mean((2, 3), keepdim=True).square() for each in (error, draws))
    parts = (
        error.square(),
        coarse.square(),
        contrast(coarse),
        contrast(draws) + 1e-12,
        missed / brightness.mean(),
    )
    return _Errors(*(each.mean((0, 1), keepdim=True) for each in parts))


def _hidden(operator: Operator, errors: _Errors) -> Tensor:
    variance = local_mean(errors.whole, 5)
    share = local_mean(errors.coarse, 15) / local_mean(errors.whole, 15).clamp(min=1e-12)
    gaps = OVERLOOKED * ((share - _usual_share(operator)) / GAPPED).clamp(0, 1) * (1 - share) * variance
    holes = HOLE_WEIGHT * _in_holes(operator, variance, UNEVEN)
    unread = (variance / (variance.mean() + 1e-12)).clamp(max=1)
    return holes.maximum(gaps) / errors.contrast + BRIGHTNESS * errors.brightness * unread


def _usual_share(operator: Operator) -> float:
    return max(USUAL_SHARE, SPARSE_SHARE * math.sqrt(math.prod(operator.shape) / operator.m))


def _in_holes(operator: Operator, variance: Tensor, uneven: float) -> Tensor:
    inside = variance.flatten()
    if operator.support is not None:
        inside = inside[operator.support[: len(inside)]]
    return (variance - (uneven * inside.median()).clamp(min=LEAST_HOLE)).relu()


def local_mean(images: Tensor, side: int) -> Tensor:
    for window in ((side, 1), (1, side)):
        images = avg_pool2d(images, window, 1, [each // 2 for each in window], count_include_pad=False)
    return images
