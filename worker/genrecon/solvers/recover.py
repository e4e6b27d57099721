"""From readings to an image with error bars: the Wiener estimate, the noise, ADMM, then posterior draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from genrecon.operators import Operator
from genrecon.solvers import admm, likelihood, spectrum
from genrecon.solvers.admm import Schedule
from genrecon.solvers.langevin import annealed_langevin
from genrecon.solvers.likelihood import Variance
from genrecon.solvers.splitting import Problem, Split
from genrecon.solvers.steps import Steps
from genrecon.solvers.wiener import wiener


class Effort(NamedTuple):
    noise_updates: int  # each takes two rounds of an image and its twin
    wiener_iterations: int
    usual: Schedule
    # Large structures that A misses altogether converge slowly. A high first level and momentum speed that
    # up.
    gapped: Schedule


EFFORTS = {
    "fast": Effort(1, 6, Schedule(8, 4, 1.0, 0.8, 0.5, 1.35), Schedule(8, 3, 3.0, 0.9, 0.4, 1.2, 0.4)),
    "normal": Effort(3, 10, Schedule(40, 28, 1.5, 1.0, 0.7), Schedule(40, 18, 2.5, 0.8, 0.6, 1.2, 0.3)),
    "best": Effort(4, 30, Schedule(200, 170, 2.0, 1.0, 0.8), Schedule(200, 130, 2.5, 0.8, 0.6, 1.2, 0.2)),
}
# An unknown noise starts no lower than this times the prior's amplitude, so that nothing is over-amplified.
FIRST_NOISE = 1e-3
# From a generator's estimate, ADMM's level is at most this many times its error, and that of the draws just
# that.
WARM_LEVEL = 3.0
# On [-1, 1], how far below zero a region may be for that to count as ringing.
CLEARLY_NEGATIVE = 0.12
# The draws' level lies between ADMM's and this. Fitted on Set14.
USUAL_DRAWS_LEVEL = 0.17
# Colour gathers three channels' signal into luminance, and does best at this much more level. Fitted on
# Set14.
COLOUR_LEVEL = 1.4
# Noise with more than this share of the readings' variance cannot be told from a wrong operator.
STRONG_NOISE = 0.25
# The mean distance of the Wiener estimate from `pixel_range`, on [-1, 1], that overshoot does not explain.
OUT_OF_RANGE = 0.06


@dataclass(frozen=True)
class Settings:
    effort: Effort
    chains: int
    steps: int
    pixel_range: tuple[float, float] | None = None
    fills_range: bool = False  # the denoiser was trained on images that span `pixel_range`
    rows: int = 1  # how many images' chains may run at once

    def noise_updates(self, known: bool, warm: bool) -> int:
        """A known noise is estimated only as a check, unless time is short or a generator made one."""
        if known:
            return 0 if warm else min(1, self.effort.noise_updates - 1)
        return self.effort.noise_updates

    def passes(self, noise_known: bool, warm: bool) -> int:
        """Of the denoiser, for each image."""
        return 4 * self.noise_updates(noise_known, warm) + self.effort.usual.rounds + self.chains * self.steps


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


def recover(
    operator: Operator,
    known: spectrum.Responses,
    readings: Readings,
    settings: Settings,
    random: torch.Generator,
    on_round: Callable[[], None] = lambda: None,
    guess: Guess | None = None,
) -> Steps[Recovered]:
    """`on_round` is called for each pass of the denoiser over the images."""
    # Readings may be all zeros, while their noise or the range is not.
    low, high = settings.pixel_range or (0.0, 0.0)
    power = (readings.target.square() + readings.variance.total.nan_to_num(0)).mean(1, keepdim=True)
    unit = power.sqrt().clamp(min=max(1e-30, 1e-6 * (high - low)))
    target, given = (readings.target / unit).float(), readings.variance
    unknown = bool(given.scale.isnan().any())
    variance = Variance((given.known / unit**2).float(), given.shape, (given.scale / unit**2).float())
    start = yield from _start(operator, known, target, variance, readings.unused, settings.effort, unknown)

    centre, half = _black_and_white(operator, start, settings, unit)
    variance = Variance(start.variance.known / half**2, start.variance.shape, start.variance.scale / half**2)
    if readings.poisson:
        variance = variance._replace(
            shape=variance.shape * likelihood.photon_shape(operator.forward(start.state.image))
        )
    unused = torch.zeros_like(half) if start.unused is None else start.unused.float().mean(1, keepdim=True)
    amplitude, size = start.amplitude / half**2, unit * half
    problem = Problem(
        operator,
        (start.target - operator.forward(centre)) / half,
        variance.total,
        _bounds(operator, settings, unit * centre, size),
    )
    used, (image, removed, dual, sigma) = start.target, start.state
    state = Split((image - centre) / half, removed / half, dual / half, sigma / half)
    in_range = (problem.bounded(state.image) - state.image).abs().mean(1, keepdim=True) < OUT_OF_RANGE
    del start, image, removed, dual
    highest = torch.full_like(half, math.inf)
    if guess is not None:
        highest = (WARM_LEVEL * guess.mse.sqrt() / size).float().clamp(min=0.02)
        state = Split(
            (guess.image / size - centre / half).float(), 0 * state.removed, 0 * state.dual, highest
        )

    def level(problem: Problem) -> Steps[Tensor]:
        return (yield from admm.level(problem, amplitude, random)).minimum(highest)

    explained = torch.ones_like(in_range)
    if updates := settings.noise_updates(known=not unknown, warm=guess is not None):
        fitted, state = yield from likelihood.fit_noise(
            problem, variance, state, known.gain, level, updates, readings.poisson, random, on_round
        )
        excess = (fitted.scale - (0 if unknown else 2 * variance.scale)) * variance.shape.mean(
            1, keepdim=True
        )
        explained = excess < STRONG_NOISE * _signal(problem) + 1e-4
        variance = fitted if unknown else variance
        problem = problem._replace(noise=variance.total)
    sigma = yield from level(problem)
    schedule = settings.effort.gapped if operator.has_spectral_gaps else settings.effort.usual
    colour = COLOUR_LEVEL if operator.shape[0] == 3 and not settings.fills_range else 1.0
    floored = _above_zero(problem, state.image, -centre[:, :1] / half) if problem.bounds is None else problem
    state = yield from admm.admm(floored, state, colour * sigma, schedule, random, on_round)
    image = yield from admm.consistent(problem, state.image, sigma)
    sigma = highest if guess is not None else sigma**0.6 * USUAL_DRAWS_LEVEL**0.4
    draws = yield from _draws(problem, state._replace(image=image), sigma, settings, random, on_round)
    std = _spread(operator, image, draws, centre / half)
    predicted = torch.stack([operator.forward(each) for each in draws.unbind(1)], 1)
    losses = (predicted - problem.target[:, None]).square().sum(2) * size**2

    single, centre = size.float(), (unit * centre).float()
    return Recovered(
        centre + single * image,
        single * std,
        centre[:, None] + single[:, None] * draws,
        unit * used,
        losses,
        variance.scale * size**2 if unknown else given.scale,
        unused,
        explained,
        in_range | (operator.support is not None),
    )


def _above_zero(problem: Problem, image: Tensor, zero: Tensor) -> Problem:
    """Where no region of the image is clearly negative, ADMM's rounds take none to be.

    The result is not clipped.
    """
    operator = problem.operator
    if operator.is_complex:
        return problem
    window = [min(side, 8) for side in operator.shape[1:]]
    darkest = avg_pool2d(image.view(-1, *operator.shape), window).flatten(1).amin(1, keepdim=True)
    low = zero.where(darkest > zero - CLEARLY_NEGATIVE, -torch.inf)
    return problem._replace(bounds=(low, torch.full_like(low, torch.inf)))


def _signal(problem: Problem) -> Tensor:
    """[rows, 1]: the variance of the readings around those of a uniform image."""
    return spectrum.flat_fit(problem.operator, problem.target)[1].square().mean(1, keepdim=True)


class _Start(NamedTuple):
    target: Tensor  # with the readings that are left out replaced by their predictions
    variance: Variance
    amplitude: Tensor
    state: Split
    unused: Tensor | None


def _start(
    operator: Operator,
    known: spectrum.Responses,
    target: Tensor,
    variance: Variance,
    unused: Tensor | None,
    effort: Effort,
    unknown: bool,
) -> Steps[_Start]:
    """The Wiener estimate. It is made again whenever it shows more readings to be outliers."""
    declared = None if unknown else variance.total.mean(1, keepdim=True)
    for attempt in range(4):
        rest = spectrum.flat_fit(operator, target)[1]
        fitted = spectrum.fit(known, spectrum.periodogram(operator, rest), declared)
        amplitude = fitted.amplitude.clamp(min=1e-12)
        first = fitted.least_noise.maximum(FIRST_NOISE * amplitude)
        trial = variance._replace(scale=first) if unknown else variance
        if unused is not None:
            trial = trial._replace(
                known=trial.known + likelihood.UNUSED * unused, shape=trial.shape * ~unused
            )
        problem = Problem(operator, target, trial.total)
        state = yield from wiener(
            problem, known.gain, spectrum.WHITE * amplitude.sqrt(), effort.wiener_iterations
        )
        if attempt == 3:
            break
        predicted, spread = operator.forward(state.image), rest.square().mean(1, keepdim=True).sqrt()
        more = likelihood.outliers(state.dual, target - predicted, spread) if operator.multiplexes else None
        if more is not None and more.any():
            unused = more if unused is None else unused | more
        elif unused is None or attempt:
            break
        # The readings that are left out have misled the fit of the spectrum.
        target = predicted.where(unused, target)
    # The amplitude of highest likelihood, given the spectrum's shape, is yᵀ K⁻¹ y / m times the one in use.
    growth = (state.dual * rest).mean(1, keepdim=True) / state.sigma.square()
    return _Start(target, trial, amplitude * growth.clamp(0.25, 4), state, unused)


def _black_and_white(
    operator: Operator, start: _Start, settings: Settings, unit: Tensor
) -> tuple[Tensor, Tensor]:
    """The centre [rows, n] and the half range [rows, 1] that put the image on the denoiser's [-1, 1]."""
    planes = start.state.image.view(len(unit), 2 if operator.is_complex else 1, -1)
    low, high = planes[:, 0].aminmax(dim=1, keepdim=True)
    # An image that comes near zero has its black there, and the estimate's overshoot is no guide.
    low = low.masked_fill((low > -0.35 * high) & (low < 0.5 * high), 0)
    half = ((high - low) / 2).maximum(start.amplitude.sqrt()).maximum(1e-4 * high.abs())
    if settings.fills_range and settings.pixel_range is not None:
        low, high = ((edge / unit).float() for edge in settings.pixel_range)
        half = (high - low) / 2
    centre = torch.zeros_like(planes)
    if operator.is_complex:
        half = half.maximum(planes[:, 1].abs().amax(1, keepdim=True))
    centre[:, 0] = torch.where(low == 0, half, (low + high) / 2)
    return centre.flatten(1), half


def _bounds(
    operator: Operator, settings: Settings, centre: Tensor, size: Tensor
) -> tuple[Tensor, Tensor] | None:
    ranged = settings.pixel_range is not None and not operator.is_complex
    if not ranged and operator.support is None:
        return None
    edges = settings.pixel_range if ranged and settings.pixel_range else (-math.inf, math.inf)
    if operator.support is None:
        low, high = ((edge - centre[:, :1]) / size for edge in edges)
    else:
        low, high = ((torch.where(operator.support, edge, 0.0) - centre) / size for edge in edges)
    return low.float(), high.float()


def _draws(
    problem: Problem,
    state: Split,
    sigma: Tensor,
    settings: Settings,
    random: torch.Generator,
    on_round: Callable[[], None],
) -> Steps[Tensor]:
    draws: list[Tensor] = []
    together = max(1, settings.rows // len(sigma))
    for first in range(0, settings.chains, together):
        count = min(together, settings.chains - first)

        def on_step(count: int = count) -> None:
            for _ in range(count):
                on_round()

        some, levels = problem.repeated(count), sigma.repeat(count, 1)
        drawn = yield from annealed_langevin(
            some, state.repeated(count), levels, settings.steps, random, on_step
        )
        draws += (yield from admm.consistent(some, drawn, levels)).chunk(count)
    return torch.stack(draws, 1)


def _spread(operator: Operator, image: Tensor, draws: Tensor, centre: Tensor) -> Tensor:
    """The draws' deviation from the image.

    A few draws sample it thinly, so it is averaged over neighbours.
    """
    if operator.is_complex:
        image, draws = (torch.hypot(*each.chunk(2, -1)) for each in (image + centre, draws + centre[:, None]))
    squares = (draws - image[:, None]).square_().mean(1).view(-1, *operator.image_shape)
    nearby = squares.mean(1, keepdim=True)
    for _ in range(2):
        nearby = avg_pool2d(nearby, 3, 1, 1, count_include_pad=False)
    sides = nearby.shape[2:]
    coarse = interpolate(nearby, [max(1, side // 8) for side in sides], mode="area")
    wide = interpolate(coarse, sides, mode="bilinear")
    own = draws.shape[1] / (draws.shape[1] + 16)
    return nearby.lerp(wide, 0.35).lerp(squares, own).sqrt().flatten(1)
