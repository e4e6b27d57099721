"""From readings to an image with error bars: the Wiener estimate, the noise, ADMM, then posterior draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.operators import Operator
from genrecon.priors.adaptation import Adaptation
from genrecon.schema.base import Shape
from genrecon.schema.effort import Effort
from genrecon.solvers import admm, channels, error_bars, spectrum
from genrecon.solvers.correction import Correction
from genrecon.solvers.estimate import Estimator
from genrecon.solvers.likelihood import Variance
from genrecon.solvers.photons import photon_shape
from genrecon.solvers.rows import by_case
from genrecon.solvers.splitting import Problem, Split
from genrecon.solvers.start import find_start
from genrecon.solvers.steps import Steps
from genrecon.solvers.units import PixelRange, Units

# From a generator's estimate, ADMM's level is at most this many times its error, and that of the draws just
# that.
WARM_LEVEL = 3.0
# The mean distance of the Wiener estimate from `pixel_range`, on [-1, 1], that overshoot does not explain.
OUT_OF_RANGE = 0.06


@dataclass(frozen=True)
class Settings:
    effort: Effort
    chains: int
    steps: int
    pixel_range: PixelRange = None
    fills_range: bool = False  # the denoiser was trained on images that span `pixel_range`
    rows: int = 1  # how many images' chains may run at once
    corrector: int = 0  # the channels of the model's corrector, if it has one for these images

    def spent(self, readings: "Readings", warm: bool) -> Effort:
        """A known noise is estimated only as a check, unless time is short or a generator made one."""
        updates = self.effort.noise_updates
        if not readings.variance.scale.isnan().any():
            updates = 0 if warm else min(1, updates - 1)
        return self.effort._replace(
            noise_updates=updates, corrections=self.effort.corrections if self.corrector else 0
        )


class Readings(NamedTuple):
    """target = A x + noise, in x's units, with one row for each image."""

    target: Tensor  # [rows, m], in double precision
    variance: Variance  # its scale is NaN if it is to be found
    unused: Tensor | None = None  # [rows, m], bool
    poisson: bool = False  # the variance's shape is to follow A x


class Guess(NamedTuple):
    """An estimate from elsewhere, in x's units."""

    image: Tensor  # [rows, n]
    mse: Tensor  # [rows, 1]


class Recovered(NamedTuple):
    """In x's units, in double precision where one number stands for an image."""

    image: Tensor  # [rows, n]
    std: Tensor  # [rows, n]; of a complex image's magnitude
    draws: Tensor  # [rows, chain, n]
    target: Tensor  # [rows, m], with predictions in place of the readings that were left out
    losses: Tensor  # [rows, chain]: ‖target − A x‖² of each draw
    scale: Tensor  # [rows, 1]: of the noise's variance, as given or as found
    unused: Tensor  # [rows, 1]: the share of the readings that was left out
    explained: Tensor  # [rows, 1], bool: no strong noise was found beyond any that was declared
    in_range: Tensor  # [rows, 1], bool: the Wiener estimate lies within `pixel_range`, as far as can be seen

    def cropped(self, shape: Shape, frame: Shape) -> "Recovered":
        """To the `frame` in the middle of its images' `shape`."""
        down, across = (
            slice((side - kept) // 2, (side + kept) // 2)
            for side, kept in zip(shape[1:], frame[1:], strict=True)
        )
        image, std, draws = (
            each.unflatten(-1, (-1, *shape[1:]))[..., down, across].flatten(-3)
            for each in (self.image, self.std, self.draws)
        )
        return self._replace(image=image, std=std, draws=draws)


class _Posed(NamedTuple):
    """On the denoiser's range."""

    units: Units
    problem: Problem
    variance: Variance
    amplitude: Tensor
    state: Split
    unused: Tensor  # [rows, 1]: the share of the readings that is left out
    least: Tensor  # [rows, 1]: of the variance's scale


def recover(
    operator: Operator,
    known: spectrum.Responses,
    readings: Readings,
    settings: Settings,
    random: torch.Generator,
    guess: Guess | None = None,
    adaptation: Adaptation | None = None,
    on_more: Callable[[float], None] = lambda factor: None,
) -> Steps[Recovered]:
    """`on_more` is told by what factor the passes grow, if some images' channels need one each."""
    posed = yield from _posed(operator, known, readings, settings, random)
    apart = torch.zeros_like(posed.amplitude, dtype=torch.bool)
    if not settings.fills_range:
        apart = yield from channels.unrelated(posed.problem, known, posed.state, random)
        on_more(1 + 2 * float(apart.float().mean()))
    solve = partial(_recovered, known, settings, random, adaptation)
    return (yield from by_case(apart, solve, posed, readings, guess))


def _recovered(
    known: spectrum.Responses,
    settings: Settings,
    random: torch.Generator,
    adaptation: Adaptation | None,
    apart: bool,
    posed: _Posed,
    readings: Readings,
    guess: Guess | None,
) -> Steps[Recovered]:
    effort, unknown = settings.spent(readings, guess is not None), bool(readings.variance.scale.isnan().any())
    units, problem, variance, amplitude, state, unused, least = posed
    operator, problem = problem.operator, problem._replace(apart=apart)
    in_range = (problem.bounded(state.image) - state.image).abs().mean(1, keepdim=True) < OUT_OF_RANGE
    highest = torch.full_like(amplitude, math.inf)
    if guess is not None:
        highest = (WARM_LEVEL * guess.mse.sqrt() / units.size).float().clamp(min=0.02)
        state = Split(
            units.inwards(guess.image), 0 * state.removed, 0 * state.dual, 0 * state.pushed, highest
        )

    colour = admm.COLOUR_LEVEL if problem.plane_shape[0] == 3 and not settings.fills_range else 1.0
    correction = Correction(known, settings.corrector) if settings.corrector else None
    error = correction and correction.error
    estimator = Estimator(
        known, amplitude, units.zero, colour, effort, random, highest, error, adaptation, least
    )
    solved, variance, explained, overlooked = yield from estimator.estimate(
        problem, variance, state, readings.poisson, unknown
    )
    problem = problem._replace(noise=variance.total)
    image, state, level, foreseen = solved.image, solved.state, solved.level / colour, None
    if correction is not None:
        image, foreseen = yield from correction.corrected(problem, solved, effort.corrections)
    share = solved.share
    del solved

    level = highest if guess is not None else error_bars.draws_level(level)
    draws = yield from error_bars.draw(
        problem,
        state._replace(image=image),
        level,
        settings.chains,
        settings.steps,
        settings.rows,
        random,
    )
    std = error_bars.spread(operator, image, draws, units.zero)
    if foreseen is not None:
        std = error_bars.with_foreseen(problem, level, std, foreseen, settings.steps)
        std = error_bars.widening(share) * std
    if guess is None:
        std = yield from error_bars.with_hidden(operator, known, image - units.zero, std)
        std = std.square().add_(overlooked).sqrt_()
    misfits = [(operator.forward(each) - problem.target).square().sum(1) for each in draws.unbind(1)]
    return Recovered(
        units.outwards(image),
        units.size.float() * std,
        units.outwards(draws.transpose(0, 1)).transpose(0, 1),
        units.size * (problem.target - operator.forward(units.zero)),
        torch.stack(misfits, 1) * units.size**2,
        variance.scale * units.size**2 if unknown else readings.variance.scale,
        unused,
        explained,
        in_range | (operator.support is not None),
    )


def _posed(
    operator: Operator,
    known: spectrum.Responses,
    readings: Readings,
    settings: Settings,
    random: torch.Generator,
) -> Steps[_Posed]:
    # Readings may be all zeros, while their noise or the range is not.
    low, high = settings.pixel_range or (0.0, 0.0)
    power = (readings.target.square() + readings.variance.total.nan_to_num(0)).mean(1, keepdim=True)
    unit = power.sqrt().clamp(min=max(1e-30, 1e-6 * (high - low)))
    target, variance = (readings.target / unit).float(), readings.variance.in_units(unit)
    start = yield from find_start(
        operator, known, target, variance, readings.unused, settings.effort.wiener_iterations, random
    )
    units = Units.of(operator, start, unit, settings.pixel_range if settings.fills_range else None)
    variance = start.variance.in_units(units.half)
    if readings.poisson:
        shape = variance.shape * photon_shape(operator.forward(start.state.image))
        variance = variance._replace(shape=shape)
    target = start.target / units.half + operator.forward(units.zero)
    return _Posed(
        units,
        Problem(operator, target, variance.total, units.bounds(operator, settings.pixel_range)),
        variance,
        start.amplitude / units.half**2,
        units.state(start.state),
        torch.zeros_like(units.half) if start.unused is None else start.unused.float().mean(1, keepdim=True),
        start.least / units.half**2,
    )
