"""Plug-and-play ADMM (Venkatakrishnan, Bouman and Wohlberg, 2013), in annealed cycles that are averaged.

Each cycle starts at a high level, with noise added in the directions that A does not see, and ends at a low
one with none. So the denoiser meets nearly white noise under any operator, and the cycles end at different
plausible images. The constants were tuned on Set14.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.operators import Operator
from genrecon.schema.effort import RETUNED_AFTER, ROUNDS
from genrecon.solvers import spectrum
from genrecon.solvers.blindness import blindness
from genrecon.solvers.span import HIGHEST_LEVEL, Span
from genrecon.solvers.splitting import Problem, Split, advance, noises
from genrecon.solvers.steps import Instead, Network, Steps, rowwise, through

# The denoiser's level where A sees everything, for a photograph of the usual amplitude.
LEVEL, USUAL_AMPLITUDE = 0.1, 0.3
# Colour gathers three channels' signal into luminance, and does best at this much more level.
COLOUR_LEVEL = 1.4
# A direction counts as seen if its noise is below this.
SEEN = 0.1
# ADMM does best at a level of about this many times the image's error, where A sees a fifth of it.
ERRORS_A_LEVEL = 2.9
# An estimate of the error moves the level by this power of its ratio, and by no more than this factor.
TRUST, LARGEST_MOVE = 0.75, 2.5
# The level is at least this many times the coarse structure that A misses altogether.
GAPS_A_LEVEL = 3.5
# Of the level, for a lone round.
LONE_LEVEL = 0.5


class Solved(NamedTuple):
    """What ADMM leaves."""

    image: Tensor  # [rows, n]
    state: Split
    level: Tensor  # [rows, 1]
    share: Tensor  # [rows, 1]
    cycles: float

    def span(self, operator: Operator) -> Span:
        return Span.of(operator, self.image, self.level)


class Tuning(NamedTuple):
    level: Tensor  # [rows, 1]
    denoiser: Network | None  # in place of the model's
    follows_error: bool = False  # the level is from a corrector's estimate of the error


class Cycle(NamedTuple):
    first: float  # the log of the level over its nominal value, in the first round
    last: float
    bend: float  # from 0 for an even fall to 1 for one that slows to a halt
    fresh: float  # the added noise at first, in levels
    momentum: float  # heavy-ball, of the image
    recency: float  # the log of the last round's weight in the cycle's average, over the first's
    step: float  # of the multipliers, where A sees everything
    haste: float = 0.0  # the step grows as this power of 1 / √(the share that A sees)
    boost: float = 0.0  # the log of the multipliers' growth in the first round
    # The denoiser passes a change of brightness whole, so where A sees one, a longer step overshoots.
    longest: float = math.inf
    # Of the log of the level, under nearly exact readings, if it follows the error and is never far too low.
    drop: float = 0.0


# The first cycle and the later ones. Under random patterns the output follows the multipliers only weakly, so
# these can take long steps. Structures that A misses altogether converge slowly, and need a high first level.
RANDOM = (
    Cycle(0.55, -0.7, 0.4, 0.35, 0.35, 2.1, 1.1, haste=0.5, longest=1.45),
    Cycle(0.2, -0.55, 0, 0.5, 0.15, 2.1, 1.1, haste=0.28, longest=1.1),
)
GAPPED = (
    Cycle(1.25, -0.2, 0.85, 0.15, 0.35, 2.4, 1.45, boost=0.2),
    Cycle(0.6, -0.15, 0, 0.45, 0.35, 1.5, 1.3, drop=0.65),
)
PROJECTIONS = Cycle(0.6, -0.7, 0.5, 0.3, 0.35, 2.5, 1.5), Cycle(0.4, -0.2, 0, 0.45, 0.35, 2.0, 1.4)
# Projections that miss a wedge of angles, or the image's rim, fill in only at a high level.
INCOMPLETE = Cycle(0.2, 0.15, 1, 0.44, 0.38, 3.3, 1.55), PROJECTIONS[1]
USUAL = Cycle(0.45, -0.75, 0, 0.75, 0.3, 0.8, 1.15), Cycle(0.3, -0.6, 0, 0.8, 0.2, 0.8, 1.1)
# Unfinished solves, as under coils or a sparse matrix, add noise of their own.
ITERATIVE = Cycle(0.8, -0.75, 0, 0.4, 0.3, 2.0, 1.35), USUAL[1]


def _cycles(operator: Operator) -> tuple[Cycle, Cycle]:
    if operator.has_spectral_gaps:
        return GAPPED
    if not operator.multiplexes:
        return USUAL if operator.nearly_direct else ITERATIVE
    if operator.direct:
        return RANDOM
    return PROJECTIONS if operator.iterations <= 2 else INCOMPLETE


def seen_share(problem: Problem, random: torch.Generator) -> Steps[Tensor]:
    """[rows, 1]: the share of the image's dimensions that the measurements fix, by Hutchinson's estimator."""
    probe = torch.randn(1, *problem.operator.shape, generator=random, device=problem.target.device)
    seen = problem.operator.forward(probe.flatten(1).sign()).expand_as(problem.target)
    return _share(problem._replace(target=seen))


@rowwise
def _share(probed: Problem) -> Steps[Tensor]:
    operator, ridge = probed.operator, probed.typical_noise / SEEN**2 + 1e-2
    dual = yield from operator.dual(probed.target, ridge, None, 2 * operator.iterations)
    share: Tensor = (probed.target * dual).sum(1, keepdim=True) / math.prod(operator.shape)
    return share.clamp(1e-6, 1)


def level(share: Tensor, amplitude: Tensor) -> Tensor:
    """[rows, 1]: higher where less is seen, and for a rougher image."""
    roughness = (amplitude / USUAL_AMPLITUDE).clamp(0.02, 4) ** 0.3
    return (LEVEL * roughness * share**-0.5).clamp(max=HIGHEST_LEVEL)


def least_level(operator: Operator, known: spectrum.Responses, amplitude: Tensor) -> Steps[Tensor]:
    """[rows, 1]. The denoiser fills a gap in the coarse image only at a level far above its size."""
    missed = amplitude * (yield from blindness(operator, known)).coarse
    return (GAPS_A_LEVEL * missed.sqrt()).clamp(max=HIGHEST_LEVEL)


def retuned(first: Tensor, share: Tensor, error: Tensor) -> Tensor:
    """The level for an image with that root mean square `error`, when its spectrum suggested `first`."""
    wanted = ERRORS_A_LEVEL * (5 * share.clamp(0.07, 0.3)) ** -0.4 * error
    return first * (wanted / first).pow(TRUST).clamp(1 / LARGEST_MOVE, LARGEST_MOVE)


def admm(
    problem: Problem,
    known: spectrum.Responses,
    state: Split,
    tuning: Tuning,
    share: Tensor,
    cycles: int,
    random: torch.Generator,
    retune: Callable[[Solved], Steps[Tuning]],
) -> Steps[Solved]:
    """The image is the average of the rounds. `retune` is given what has been found so far."""
    nothing = state.image.new_zeros(1, 1).expand_as(state.image)
    course = _Course(state.at(tuning.level, power=2), nothing, nothing, nothing)
    for index in range(cycles):
        if index in RETUNED_AFTER:
            tuning = yield from retune(Solved(course.average, course.state, tuning.level, share, index))
        white = noises(ROUNDS, nothing, random)
        steps = _cycle(problem, known, course, tuning.level, share, white, index, tuning.follows_error)
        course = yield from steps if tuning.denoiser is None else through(steps, Instead(tuning.denoiser))
    return Solved(course.average, course.state, tuning.level, share, cycles)


def one_round(problem: Problem, state: Split, level: Tensor, share: Tensor) -> Steps[Solved]:
    """Enough for a corrector to go on from, if the Wiener estimate already holds the coarse image."""
    state = state.at(LONE_LEVEL * level, power=2)
    state = yield from advance(problem, state, state.image, 0)
    return Solved(state.image, state, level, share, 1 / ROUNDS)


class _Course(NamedTuple):
    """What one cycle hands to the next."""

    state: Split
    moved: Tensor  # the image, in the last round
    noise: Tensor  # added in the last round
    average: Tensor


@rowwise
def _cycle(
    problem: Problem,
    known: spectrum.Responses,
    course: _Course,
    level: Tensor,
    share: Tensor,
    white: Iterable[Tensor],
    index: int,
    follows_error: bool,
) -> Steps[_Course]:
    state, moved, noise, average = course
    progress = [turn / (ROUNDS - 1) for turn in range(ROUNDS)]
    # Noisy readings bear no long steps.
    exactness = level**2 / (problem.typical_noise + level**2)
    cycle = _cycles(problem.operator)[min(index, 1)]
    nominal = level * (-cycle.drop * exactness**4).exp() if follows_error else level
    weights = [math.exp(cycle.recency * done**3) for done in progress]
    step = (cycle.step * share.clamp(min=0.07) ** (-cycle.haste / 2)).minimum(
        cycle.longest / known.brightness
    )
    step = 1 + exactness * (step - 1)
    # Polynomial-decay averaging forgets the first cycles.
    newest = 3 / (index + 3)
    average, drawn = (1 - newest) * average, torch.zeros_like(level)
    for turn, (done, weight, normal) in enumerate(zip(progress, weights, white, strict=True)):
        height = cycle.last + (cycle.first - cycle.last) * (1 - done) * (1 - cycle.bend * done)
        sigma = nominal * math.exp(height)
        growth = sigma / state.sigma * math.exp(cycle.boost * (1 - done) ** 2)
        state = state._replace(dual=growth * state.dual, sigma=sigma)
        # Each round takes back the last one's noise, which would else add up at low frequencies.
        fresh = normal * (cycle.fresh * (1 - done**2) * sigma)
        before, noise, drawn = noise, fresh - drawn, fresh
        # The multipliers cancel that noise where A sees it.
        expected = (state.image + moved).addcdiv_(noise.addcmul(before, growth, value=-1), step)
        anchor, previous = state.image.add(moved, alpha=cycle.momentum).add_(noise), state.image
        del before
        state = yield from advance(problem, state, anchor, turn + 3 * index, expected, step)
        moved = state.image - previous
        average.add_(state.image, alpha=newest * weight / sum(weights))
    return _Course(state, moved, noise, average)


@rowwise
def consistent(problem: Problem, image: Tensor, sigma: Tensor) -> Steps[Tensor]:
    """Meets the measurements whose noise is far below the level, as the rounds would in the limit."""
    operator = problem.operator
    residual = problem.target - operator.forward(image)
    dual = yield from operator.dual(
        residual, problem.ridge(0.02 * sigma) + 1e-5, None, 2 * operator.iterations
    )
    return problem.bounded(image + operator.adjoint(dual))
