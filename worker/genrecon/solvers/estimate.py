"""The noise and the image together: fits the one where that is needed, then runs ADMM for the other."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.priors.adaptation import Adaptation
from genrecon.schema.effort import Effort
from genrecon.solvers import admm, likelihood, spectrum
from genrecon.solvers.admm import Solved, Tuning
from genrecon.solvers.likelihood import Variance
from genrecon.solvers.noise_bounds import harms, most_added
from genrecon.solvers.photons import Light, photon_shape
from genrecon.solvers.rows import redone
from genrecon.solvers.span import Span
from genrecon.solvers.splitting import Problem, Split, within_reach
from genrecon.solvers.steps import Network, Steps
from genrecon.solvers.units import above_zero

# Noise with more than this share of the readings' variance cannot be told from a wrong operator.
STRONG_NOISE = 0.25
# With fewer random patterns a pixel than this, more texture passes for noise, up to that share (Set14).
FEW_PATTERNS, MOST_TEXTURE = 0.08, 0.55
# Under random patterns texture looks most like noise, so the level of its fit has a margin. That grows as the
# share that A sees falls below the second figure, since mild noise then does less harm.
MULTIPLEXED_MARGIN, AMPLE_SHARE = 1.15, 0.3


class Estimate(NamedTuple):
    solved: Solved
    variance: Variance
    explained: Tensor  # [rows, 1], bool: no strong noise was found beyond any that was declared
    overlooked: Tensor  # [rows, 1]: the variance of undeclared noise that may have passed for texture


class Estimator(NamedTuple):
    """The tensors are [rows, 1], on the denoiser's range."""

    known: spectrum.Responses
    amplitude: Tensor  # of the Gaussian prior
    zero: Tensor  # [rows, n]: the image x = 0
    colour: float  # the factor of ADMM's level
    effort: Effort
    random: torch.Generator
    highest: Tensor | float = math.inf  # level
    error: Callable[[Problem, Solved], Steps[Tensor]] | None = None  # a corrector's estimate
    adaptation: Adaptation | None = None  # for a single row
    least: Tensor | float = 0.0  # of an unknown noise's scale

    def estimate(
        self, problem: Problem, variance: Variance, state: Split, poisson: bool, unknown: bool
    ) -> Steps[Estimate]:
        """If the noise is `unknown`, `variance` is the start's. In haste, a scan's bounds do for a fit."""
        operator, updates = problem.operator, self.effort.noise_updates
        explained, nothing = torch.ones_like(self.amplitude, dtype=torch.bool), 0 * self.amplitude
        hasty = unknown and self.effort.cycles == 1 and not poisson
        if not updates:
            return Estimate((yield from self.solve(problem, state)), variance, explained, nothing)
        if hasty and (least := nothing + self.least).all():
            variance = variance._replace(scale=least)
            solved = yield from self.solve(problem._replace(noise=variance.total), state)
            return Estimate(solved, variance, _is_mild(problem, variance.scale), nothing)
        light = Light.of(problem, state.image, self.zero, poisson)
        given = problem, variance, state, light, unknown, 0 if hasty and operator.reads_spectrum else updates
        if not (hasty and operator.multiplexes and operator.direct):
            return (yield from self._fitted(*given, None))
        # A fit of the noise is worth its passes only for an image that is rough enough to hide some.
        trial = yield from self.solve(problem, state)
        rough = harms(most_added(problem, trial.image, light, self.random), trial.image)
        hoped = Estimate(trial, variance, explained, nothing)
        return (yield from redone(rough, hoped, Estimator._fitted, self, *given, trial))

    def _fitted(
        self,
        problem: Problem,
        variance: Variance,
        state: Split,
        light: Light,
        unknown: bool,
        updates: int,
        trial: Solved | None,
    ) -> Steps[Estimate]:
        """A `trial` stands, unless it ignored noise that harms it."""
        operator, start = problem.operator, state.image
        fitted, overlooked, state = yield from likelihood.fit_noise(
            problem, variance, state, self.known, self._fitting_level, updates, light, self.least, self.random
        )
        found = (fitted.scale - (0 if unknown else 2 * variance.scale)) * variance.shape.mean(1, keepdim=True)
        explained = _is_mild(problem, found)
        variance = fitted if unknown else variance
        if light.poisson:
            # The start follows the readings' noise, so it gave too much weight to those that came out low.
            old, new = (photon_shape(operator.forward(each - self.zero)) for each in (start, state.image))
            variance = variance._replace(shape=variance.shape * new / old)
        problem = problem._replace(noise=variance.total)
        if trial is None:
            solved = yield from self.solve(problem, state)
        else:
            harmed = harms(found * trial.share, trial.image)
            solved = yield from redone(harmed, trial, Estimator.solve, self, problem, state)
        return Estimate(solved, variance, explained, unknown * overlooked)

    def solve(self, problem: Problem, state: Split) -> Steps[Solved]:
        """The image under the noise that `problem` has."""
        share, effort = (yield from admm.seen_share(problem, self.random)), self.effort
        least = yield from admm.least_level(problem.operator, self.known, self.amplitude)
        first = self._level(share).maximum(least.clamp(max=self.highest))
        if not problem.operator.direct:
            state = yield from within_reach(problem, state)
        denoiser: Network | None = None
        floored = above_zero(problem, state.image, self.zero) if problem.bounds is None else problem
        average, level, run = torch.zeros_like(first), self.colour * first, 0
        if effort.brief and self.error and spectrum.only_blurs(problem.operator, self.known):
            solved = yield from admm.one_round(floored, state, level, share)
            return solved._replace(image=(yield from admm.consistent(problem, solved.image, level)))

        def retune(solved: Solved) -> Steps[Tuning]:
            nonlocal denoiser
            level = solved.level
            if self.error is not None:
                error = yield from self.error(problem, solved)
                level = self.colour * admm.retuned(first, share, error).maximum(least)
            if self.adaptation is not None:
                newest = solved.cycles / (solved.cycles + run * effort.cycles)
                images = yield from admm.consistent(problem, average.lerp(solved.image, newest), level)
                span = Span.of(problem.operator, images, level)
                images = span.inwards(images).view(-1, *problem.plane_shape)
                denoiser = yield from self.adaptation.learn(images, (level / span.half)[0], effort.adapting)
            return Tuning(level, denoiser, self.error is not None)

        for run in range(effort.runs):
            solved = yield from admm.admm(
                floored, self.known, state, Tuning(level, denoiser), share, effort.cycles, self.random, retune
            )
            # A run counts for more, the further its denoiser has been adapted.
            recency = 1 if self.adaptation is None else 2
            average = average.lerp(solved.image, recency / (run + recency))
        return solved._replace(image=(yield from admm.consistent(problem, average, solved.level)))

    def _level(self, share: Tensor) -> Tensor:
        return admm.level(share, self.amplitude).clamp(max=self.highest)

    def _fitting_level(self, problem: Problem, state: Split | None) -> Steps[Tensor]:
        """A smooth image needs a lower one than its spectrum suggests, or mild noise passes for texture.

        Under k-space and iterative operators the fit has other evidence, and gains nothing from that.
        """
        operator, share = problem.operator, (yield from admm.seen_share(problem, self.random))
        first = self._level(share)
        if state is None or self.error is None or operator.reads_spectrum or not operator.direct:
            return first
        error = yield from self.error(problem, Solved(state.image, state, state.sigma, share, 1))
        margin = MULTIPLEXED_MARGIN * (AMPLE_SHARE / share).clamp(min=1) if operator.multiplexes else 1
        return first.minimum(margin * admm.retuned(first, share, error))


def _is_mild(problem: Problem, noise: Tensor) -> Tensor:
    """[rows, 1], bool: whether noise of that variance can be told from a wrong operator."""
    operator = problem.operator
    signal = spectrum.flat_fit(operator, problem.target)[1].square().mean(1, keepdim=True)
    scarcity = FEW_PATTERNS * math.prod(operator.shape) / operator.m if operator.multiplexes else 1
    return noise.lt(min(MOST_TEXTURE, STRONG_NOISE * math.cbrt(max(1, scarcity))) * signal + 1e-4)
