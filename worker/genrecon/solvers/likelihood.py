"""The readings' noise, and its fit by maximum marginal likelihood."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.solvers import spectrum
from genrecon.solvers.noise_bounds import Floor, bounds
from genrecon.solvers.photons import Light
from genrecon.solvers.splitting import Problem, Split, advance, normals
from genrecon.solvers.steps import Steps, rowwise
from genrecon.solvers.wiener import wiener, with_white_part

# The size of the perturbation by which the twin's readings differ, on [-1, 1].
PROBE = 0.03
# Of its Wiener estimate. Unfinished, that makes the bound from flat regions too low. Iterative operators take
# half, since with more a real scan's slow drifts count as strong white noise.
PROBE_ITERATIONS = 8
# A denoiser's prior leaves some texture unexplained, which would pass for noise. Fitted on Set14.
# Random patterns spread that texture over all readings, so they need more caution.
CAUTION, CAUTION_IF_MULTIPLEXED = 0.82, 0.74
# One step of Fisher scoring may divide the variance by this at most, since too little noise does most harm.
STEEPEST_FALL = 60.0
# Up to twice the updates are made while the variance falls by this factor, and drowns this share of readings.
STILL_FALLING, DROWNED = 3.0, 0.05
# The share of white noise that a least-squares fit must leave for its residual to give the noise.
MUCH_SURPLUS, SURPLUS_ITERATIONS = 0.2, 6
# Of the multipliers before a lone update. Readings that contradict each other are the plainest sign of noise,
# but reach them last. The probe's need as many, or the score is far too high.
FINISHING_ITERATIONS = 16
# The ridge below which an iterative solve never finishes the multipliers, so that they show no noise.
UNRESOLVED = 2e-4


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


def fit_noise(
    problem: Problem,
    variance: Variance,
    state: Split,
    known: spectrum.Responses,
    level: Callable[[Problem, Split | None], Steps[Tensor]],
    updates: int,
    light: Light,
    shown: Tensor | float,
    random: torch.Generator,
) -> Steps[tuple[Variance, Tensor, Split]]:
    """Maximum marginal likelihood of `variance.scale` under the denoiser's prior, by Fisher scoring.

    ADMM's multipliers are sigma² K⁻¹ y, where K is the covariance of y under the linearised denoiser. A twin
    of each image, whose readings differ by a random probe, gives the traces of K⁻¹ and K⁻² for the score.
    `state` is the Wiener estimate. After the first update, `level` is also given the state so far.
    The readings have `shown` the scale to be at least that. With no `updates`, it only meets its bounds.
    Also returns how much more variance may have passed for texture.
    """
    operator, sigma = problem.operator, state.sigma
    probe = PROBE * variance.shape.sqrt() * normals(problem.target, random).sign()
    probed = problem._replace(target=probe)
    response = yield from wiener(
        probed, known, sigma, PROBE_ITERATIONS // (1 if operator.nearly_direct else 2)
    )
    if not operator.nearly_direct and updates == 1:
        state, response = (yield from _finished(problem, state)), (yield from _finished(probed, response))
    plausible = torch.zeros_like(variance.scale)
    least, most = plausible + shown, plausible + torch.inf
    if operator.nearly_direct or not updates:
        floor = Floor.of(operator, state.removed, response.removed / PROBE, light.pixels)
        least, most, plausible = bounds(problem, known, floor, probe / PROBE, light.poisson)
        if updates and not operator.direct:
            least = least.maximum(most.minimum(UNRESOLVED * sigma.square()))
        variance = variance._replace(scale=variance.scale.maximum(least))
    if not updates:
        return variance, _overlooked(plausible, variance), state
    twins = state.repeated(2)
    for part, change in zip(twins[:-1], response[:-1], strict=True):
        part[len(probe) :] += change
    del state, response
    both = problem.repeated(2)._replace(target=torch.cat([problem.target, problem.target + probe]))
    caution = CAUTION_IF_MULTIPLEXED if operator.multiplexes else CAUTION
    caution = CAUTION if light.poisson else caution  # Photon noise is known to be there.
    for done in range(1, 2 * updates):
        # A higher level passes noise off as the image, so this one rises less with the noise than ADMM's own.
        sigma = yield from level(
            problem._replace(noise=variance.total / 4), _first(twins) if done > 1 else None
        )
        both = both._replace(noise=variance.total.repeat(2, 1))
        twins = twins.at(sigma.repeat(2, 1), power=2, copies=2)
        for turn in (2 * done - 2, 2 * done - 1):
            twins = yield from _round(both, twins, turn)
        dual, other = twins.dual.chunk(2)
        slope = (other - dual) / PROBE
        drowned = (both.ridge(twins.sigma).chunk(2)[0] * slope * probe / PROBE).mean(1, keepdim=True)
        # Readings that noise drowns hold no texture to be cautious of, unless all readings share it.
        trust = caution + (1 - caution) * (not operator.multiplexes) * drowned.clamp(0, 1).square()
        score = trust * variance.shape * dual.square() - sigma.square() * slope * probe / PROBE
        score = light.readings * score
        information = (light.readings * variance.shape * slope.square()).sum(1, keepdim=True).clamp(min=1e-20)
        scale = variance.scale + score.sum(1, keepdim=True) / information
        scale = scale.maximum(variance.scale / STEEPEST_FALL)
        if not operator.direct:
            scale = yield from _from_surplus(both, twins, variance, probe, scale)
        scale = scale.clamp(least, most)
        unsettled = (scale < variance.scale / STILL_FALLING) & (drowned > DROWNED)
        variance = variance._replace(scale=scale)
        if done >= updates and not unsettled.any():
            break
    return variance, _overlooked(plausible, variance), Split(*(part.clone() for part in _first(twins)))


def _overlooked(plausible: Tensor, variance: Variance) -> Tensor:
    return (plausible - variance.scale).clamp(min=0) * variance.shape.mean(1, keepdim=True)


@rowwise
def _finished(problem: Problem, state: Split) -> Steps[Split]:
    return with_white_part(problem, state.image, state.sigma, state.dual, FINISHING_ITERATIONS)


def _first(twins: Split) -> Split:
    return Split(*(part.chunk(2)[0] for part in twins))


@rowwise
def _round(problem: Problem, state: Split, turn: int) -> Steps[Split]:
    return advance(problem, state, state.image, turn)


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
