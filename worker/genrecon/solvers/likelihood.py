"""What the readings are, beside A x: their offset, their noise, and which of them cannot be used."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.operators import Operator
from genrecon.solvers import spectrum
from genrecon.solvers.splitting import Problem, Split, advance, normals
from genrecon.solvers.steps import Steps, rowwise
from genrecon.solvers.wiener import wiener

# Standard errors from zero at which an offset is believed, if nobody asked for one.
CLEAR = 8.0
# A reading is an outlier if its multiplier is this many times those of its neighbours in y, and of all.
OUTLYING, NEIGHBOURS = 7.0, 32
# Readings are saturated if at least this many, and this many times those at the next value, tie at the top.
FEWEST_TIES, MORE_TIES = 4, 3
# The variance of a reading that is left out, on [-1, 1].
UNUSED = 1e4
# The variance of a photon count that is predicted to be zero, against that of an average one.
DARK = 0.03
# The size of the perturbation by which the twin's readings differ, on [-1, 1].
PROBE = 0.03
# Of its Wiener estimate. Unfinished, that makes the bound from flat regions too low. Iterative operators have
# no such bound and take half, since with more a real scan's slow drifts count as strong white noise.
PROBE_ITERATIONS = 8
# A denoiser's prior leaves some texture unexplained, which would pass for noise. Fitted on Set14.
# Random patterns spread that texture over all readings, so they need more caution.
CAUTION, CAUTION_IF_MULTIPLEXED = 0.82, 0.74
# One step of Fisher scoring may divide the variance by this at most, since too little noise does most harm.
STEEPEST_FALL = 60.0
# Up to twice the updates are made while the variance falls by this factor, and drowns this share of readings.
STILL_FALLING, DROWNED = 3.0, 0.05
# The side of a window, the quantile that counts as flat, and the least share of its energy that is noise.
WINDOW, FLATTEST, NOISE_SHARE = 16, 0.1, 0.8
# Of the mean over windows: a probe's energy in a hole.
UNREACHED = 0.2
# In squared levels: the error that ignored noise may add to an image, about an eighth of its usual one.
HARMLESS = 0.007
# The share of the mean brightness from which a pixel has its part of any photon noise.
LIT = 0.4
# The share of white noise that a least-squares fit must leave for its residual to give the noise.
MUCH_SURPLUS, SURPLUS_ITERATIONS = 0.2, 6
# Of the multipliers before a lone update, which would else find too little of a real instrument's noise.
FINISHING_ITERATIONS = 16
# The squared singular value below which A is blind, and a number of such directions that chance may empty.
BLIND, FEW_BLIND = 1e-4, 8


class Variance(NamedTuple):
    """Each reading's variance is known + scale · shape. The arrays are [rows, 1] or [rows, m]."""

    known: Tensor
    shape: Tensor
    scale: Tensor

    @property
    def total(self) -> Tensor:
        return self.known + self.scale * self.shape

    def in_units(self, unit: Tensor) -> "Variance":
        return Variance((self.known / unit**2).float(), self.shape, (self.scale / unit**2).float())


def offset(
    operator: Operator, target: Tensor, constant: Tensor, known: spectrum.Responses
) -> Steps[tuple[Tensor, Tensor]]:
    """The offset [rows, 1] by generalised least squares, and its standard error under the Gaussian prior.

    `constant` is the part of a constant y that no uniform image could give.
    """
    weights = operator.precondition(constant, target.new_full((1, 1), spectrum.RIDGE))
    information = (weights @ constant.T).clamp(min=1e-30)
    rest = spectrum.flat_fit(operator, target)[1]
    value = rest @ weights.T / information
    fitted = yield from spectrum.fit(operator, known, rest - value * constant, None)
    image = operator.adjoint(weights).reshape(1, *operator.shape)
    gain = spectrum.power(operator.shape, spectrum.EXPONENTS[1], target.device).sqrt()
    variance = (
        fitted.amplitude * spectrum.filtered(image, gain).square().sum()
        + (rest - value * constant).square().mean(1, keepdim=True) * weights.square().sum()
    )
    return value, variance.sqrt() / information


def photon_shape(predicted: Tensor) -> Tensor:
    """Poisson variances with a mean near 1.

    They follow a smooth prediction, since the readings would bias them.
    """
    return (predicted / predicted.abs().mean(1, keepdim=True).clamp(min=1e-30)).clamp(min=0) + DARK


class Light(NamedTuple):
    """Where photon noise would be. Dark regions have none, and would pull an estimate of the noise down."""

    pixels: Tensor  # [rows, n], bool
    readings: Tensor  # [rows, m]: weights up to 1
    poisson: bool  # photon noise is declared

    @classmethod
    def of(cls, problem: Problem, image: Tensor, zero: Tensor, poisson: bool) -> "Light":
        """Readings that are never negative may be counts, whatever was declared. `zero` is x = 0."""
        operator, image = problem.operator, image - zero
        readings = problem.target - operator.forward(zero)
        negative = readings < -1e-5 * problem.target.abs().amax(1, keepdim=True)
        counts = (negative.float().mean(1, keepdim=True) < 0.02) | poisson
        weights = photon_shape(operator.forward(image)).clamp(max=1).square()
        return cls(~counts | (image >= LIT * image.mean(1, keepdim=True)), weights.where(counts, 1), poisson)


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
    squares = dual.square()
    groups = torch.nn.functional.pad(squares, (0, -squares.shape[1] % NEIGHBOURS)).unflatten(
        1, (-1, NEIGHBOURS)
    )
    # The upper quartile of χ² is 1.32, and an outlier does not move it.
    local = groups.kthvalue(3 * NEIGHBOURS // 4, dim=2).values / 1.32
    scale = local.maximum(local.mean(1, keepdim=True)).repeat_interleave(NEIGHBOURS, 1)[:, : squares.shape[1]]
    found = (squares > OUTLYING**2 * scale + 1e-12) & (residual.abs() > spread)
    # Many such readings are the image's own, such as those of the only block that is not blank.
    return torch.logical_and(found, found.float().mean(1, keepdim=True) < 0.03)


def fit_noise(
    problem: Problem,
    variance: Variance,
    state: Split,
    known: spectrum.Responses,
    level: Callable[[Problem], Steps[Tensor]],
    updates: int,
    light: Light,
    random: torch.Generator,
) -> Steps[tuple[Variance, Split]]:
    """Maximum marginal likelihood of `variance.scale` under the denoiser's prior, by Fisher scoring.

    ADMM's multipliers are sigma² K⁻¹ y, where K is the covariance of y under the linearised denoiser. A twin
    of each image, whose readings differ by a random probe, gives the traces of K⁻¹ and K⁻² for the score.
    `state` is the Wiener estimate.
    """
    probe = PROBE * variance.shape.sqrt() * normals(problem.target, random).sign()
    iterations = PROBE_ITERATIONS // (1 if problem.operator.direct else 2)
    response = yield from wiener(problem._replace(target=probe), known, state.sigma, iterations)
    least, most = 0 * variance.scale, torch.full_like(variance.scale, torch.inf)
    if problem.operator.direct:
        most = _in_flat_regions(problem.operator, state.removed, response.removed, light.pixels) * PROBE**2
        most = most.minimum(_in_blind_spots(problem, probe) * PROBE**2)
        # Where nearly everything is measured the score is too flat to follow, and that bound is tight.
        finest = known.gain.view(problem.operator.shape[0], -1)[:, -1].mean()
        finest = (finest / _reached(problem.operator, response.removed).mean(1, keepdim=True)).clamp(max=1)
        least = NOISE_SHARE * finest**3 * most
        variance = variance._replace(scale=variance.scale.maximum(least))
        if light.poisson:
            most = most + torch.inf  # Under photon noise, a dark region says nothing of the rest.
    elif updates == 1:
        state = yield from _finished(problem, state)
    twins = state.repeated(2)
    for part, change in zip(twins[:-1], response[:-1], strict=True):
        part[len(probe) :] += change
    del state, response
    both = problem.repeated(2)._replace(target=torch.cat([problem.target, problem.target + probe]))
    caution = CAUTION_IF_MULTIPLEXED if problem.operator.multiplexes else CAUTION
    caution = CAUTION if light.poisson else caution  # Photon noise is known to be there.
    for done in range(1, 2 * updates):
        # A higher level passes noise off as the image, so this one rises less with the noise than ADMM's own.
        sigma = yield from level(problem._replace(noise=variance.total / 4))
        both = both._replace(noise=variance.total.repeat(2, 1))
        twins = twins.at(sigma.repeat(2, 1), power=2, copies=2)
        for turn in (2 * done - 2, 2 * done - 1):
            twins = yield from _round(both, twins, turn)
        dual, other = twins.dual.chunk(2)
        slope = (other - dual) / PROBE
        score = caution * variance.shape * dual.square() - sigma.square() * slope * probe / PROBE
        score = light.readings * score
        information = (light.readings * variance.shape * slope.square()).sum(1, keepdim=True).clamp(min=1e-20)
        scale = variance.scale + score.sum(1, keepdim=True) / information
        scale = scale.maximum(variance.scale / STEEPEST_FALL).clamp(least, most)
        if not problem.operator.direct:
            scale = yield from _from_surplus(both, twins, variance, probe, scale)
        drowned = (both.ridge(twins.sigma).chunk(2)[0] * slope * probe / PROBE).mean(1, keepdim=True)
        unsettled = (scale < variance.scale / STILL_FALLING) & (drowned > DROWNED)
        variance = variance._replace(scale=scale)
        if done >= updates and not unsettled.any():
            break
    return variance, Split(*(part.chunk(2)[0].clone() for part in twins))


@rowwise
def _finished(problem: Problem, state: Split) -> Steps[Split]:
    """Readings that contradict each other are the plainest sign of noise, but reach the multipliers last."""
    operator = problem.operator
    residual = problem.target - operator.forward(state.image)
    dual = yield from operator.dual(residual, problem.ridge(state.sigma), state.dual, FINISHING_ITERATIONS)
    white = operator.adjoint(dual)
    return state._replace(removed=white, dual=dual, pushed=white)


@rowwise
def _round(problem: Problem, state: Split, turn: int) -> Steps[Split]:
    return advance(problem, state, state.image, turn)


def is_harmless(
    problem: Problem, image: Tensor, level: Tensor, light: Light, random: torch.Generator
) -> bool:
    """Whether an `image` that meets the readings is so smooth somewhere that they can hold little noise."""
    operator = problem.operator
    probe = operator.adjoint(
        operator.precondition(normals(problem.target, random), torch.full_like(level, spectrum.RIDGE))
    )
    fine, usual = (each - each.roll(1, 1) for each in (image, probe))
    added = _in_flat_regions(operator, fine, usual, light.pixels) * probe.square().mean(1, keepdim=True)
    return bool((added < HARMLESS * level**2).all())


def _in_flat_regions(operator: Operator, detail: Tensor, response: Tensor, lit: Tensor) -> Tensor:
    """[rows, 1]: the energy in the flattest lit windows of `detail`, over that of a probe's `response`.

    The noise can be no stronger than the probe times that.
    """
    share = _window_means(operator, lit.float()) * _reached(operator, response)
    unfit = share < 0.9 * share.amax(1, keepdim=True)
    energies = (_window_means(operator, each.square()) for each in (detail, response))
    found, usual = (
        each.masked_fill(unfit, torch.nan).nanquantile(FLATTEST, dim=1, keepdim=True) for each in energies
    )
    return found / usual.clamp(min=1e-30)


def _reached(operator: Operator, response: Tensor) -> Tensor:
    """[rows, windows]: 0 in a hole, where a probe has next to no `response`, and else 1."""
    energy = _window_means(operator, response.square())
    return (energy >= UNREACHED * energy.mean(1, keepdim=True)).float()


def _window_means(operator: Operator, images: Tensor) -> Tensor:
    window = [min(side, WINDOW) for side in operator.shape[1:]]
    planes = images.reshape(-1, *operator.shape).mean(1, keepdim=True)
    return torch.nn.functional.avg_pool2d(planes, window, [(side + 1) // 2 for side in window]).flatten(1)


def _in_blind_spots(problem: Problem, probe: Tensor) -> Tensor:
    """[rows, 1]: the energy of the readings that A can hardly give, over that of the `probe`, with a margin.

    The noise can be no stronger than the probe times that.
    """
    operator, ridge = problem.operator, torch.full_like(probe[:, :1], BLIND)
    rest = spectrum.flat_fit(operator, problem.target)[1]
    found, usual = (
        (BLIND * operator.precondition(each, ridge)).square().sum(1, keepdim=True) for each in (rest, probe)
    )
    directions = (usual / PROBE**2).clamp(min=1e-6)
    bound: Tensor = 2 * (1 + (FEW_BLIND / directions) ** 3) * found / (directions * PROBE**2)
    return bound


def _from_surplus(
    both: Problem, twins: Split, variance: Variance, probe: Tensor, scale: Tensor
) -> Steps[Tensor]:
    """The noise from the readings that no image can explain, if there are many, and else `scale`.

    An iterative solve leaves the multipliers of those readings unfinished, but their residual is the noise
    itself.
    """
    operator = both.operator
    residual = (both.target - operator.forward(twins.image)).chunk(2)[0]
    pair, ridge = torch.cat([residual, probe]), both.ridge(twins.sigma)
    dual = yield from operator.dual(pair, ridge, None, SURPLUS_ITERATIONS)
    left, passed = (pair - operator.forward(operator.adjoint(dual))).square().chunk(2)
    weight = variance.shape / (variance.shape.square() + 1e-12)
    share = (passed * weight).mean(1, keepdim=True) / PROBE**2
    found = ((left - variance.known * share) * weight).mean(1, keepdim=True).clamp(min=0) / share.clamp(
        min=1e-6
    )
    return torch.where(share > MUCH_SURPLUS, found, scale)
