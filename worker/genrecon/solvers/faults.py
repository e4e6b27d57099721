"""Faults of the instrument that show in the readings: an offset, saturation and outliers."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from genrecon.operators import Operator
from genrecon.solvers import spectrum
from genrecon.solvers.steps import Steps

# Standard errors from zero at which an offset is believed, if nobody asked for one.
CLEAR = 8.0
# A reading is an outlier if its multiplier is this many times those of its neighbours in y, and of all.
OUTLYING, NEIGHBOURS = 7.0, 32
# Readings are saturated if at least this many, and this many times those at the next value, tie at the top.
FEWEST_TIES, MORE_TIES = 4, 3
# The variance of a reading that is left out, on [-1, 1].
UNUSED = 1e4


def offset(
    operator: Operator, known: spectrum.Responses, target: Tensor, constant: Tensor, asked: bool
) -> Steps[Tensor]:
    """[rows, 1], by generalised least squares; zero unless it is clear of its error under the Gaussian prior.

    `constant` is the part of a constant y that no uniform image could give.
    """
    size = target.square().mean(1, keepdim=True).sqrt().clamp(min=1e-30)
    target = (target / size).float()
    weights = operator.precondition(constant, target.new_full((1, 1), spectrum.RIDGE))
    information = (weights @ constant.T).clamp(min=1e-30)
    rest = spectrum.flat_fit(operator, target)[1]
    value = rest @ weights.T / information
    fitted = yield from spectrum.fit(
        operator, known, rest - value * constant, torch.full_like(value, torch.inf)
    )
    image = operator.adjoint(weights).reshape(1, *operator.shape)
    gain = spectrum.power(operator.shape, spectrum.EXPONENTS[1], target.device).sqrt()
    variance = (
        fitted.amplitude * spectrum.filtered(image, gain).square().sum()
        + (rest - value * constant).square().mean(1, keepdim=True) * weights.square().sum()
    )
    believed = value.abs() > (1.0 if asked else CLEAR) * variance.sqrt() / information + 1e-5
    return torch.where(believed, size * value, 0)


def saturated(readings: Tensor, white_is_known: bool) -> Tensor:
    """[rows, m], bool: the readings at a ceiling that clipping, not rounding, has crowded.

    Readings of just two values may be a chart's black and white, unless white is known to lie elsewhere.
    """
    top = readings == readings.amax(1, keepdim=True)
    below = readings.masked_fill(top, -torch.inf)
    ties, beneath = top.sum(1, keepdim=True), (below == below.amax(1, keepdim=True)).sum(1, keepdim=True)
    if white_is_known:
        beneath = beneath * (ties + beneath < readings.shape[1])
    return top & (ties >= FEWEST_TIES) & (ties >= MORE_TIES * beneath) & (2 * ties < readings.shape[1])


def outliers(dual: Tensor, residual: Tensor, spread: Tensor) -> Tensor:
    """[rows, m], bool, from the Wiener estimate. Its multipliers are its leave-one-out errors, scaled.

    A reading must also be off by more than the `spread` [rows, 1] of them all.
    """
    found = standing_out(dual) & (residual.abs() > spread)
    # Many such readings are the image's own, such as those of the only block that is not blank.
    return torch.logical_and(found, found.float().mean(1, keepdim=True) < 0.03)


def standing_out(errors: Tensor) -> Tensor:
    """[rows, m], bool: those that are far larger than their neighbours, and than most others."""
    squares = errors.square()
    groups = pad(squares, (0, -squares.shape[1] % NEIGHBOURS)).unflatten(1, (-1, NEIGHBOURS))
    # The upper quartile of χ² is 1.32, and an outlier does not move it.
    local = groups.kthvalue(3 * NEIGHBOURS // 4, dim=2).values / 1.32
    scale = local.maximum(local.mean(1, keepdim=True)).repeat_interleave(NEIGHBOURS, 1)[:, : squares.shape[1]]
    return squares.gt(OUTLYING**2 * scale + 1e-12)
