"""The noise and the image together: fits the one where that is needed, then runs ADMM for the other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.operators.fourier import Fourier
from genrecon.schema.effort import Effort
from genrecon.solvers import admm, likelihood, spectrum
from genrecon.solvers.correction import Solved
from genrecon.solvers.likelihood import Light, Variance
from genrecon.solvers.splitting import Problem, Split
from genrecon.solvers.steps import Steps
from genrecon.solvers.units import above_zero

# Noise with more than this share of the readings' variance cannot be told from a wrong operator.
STRONG_NOISE = 0.25


class Estimate(NamedTuple):
    solved: Solved
    variance: Variance
    explained: Tensor  # [rows, 1], bool: no strong noise was found beyond any that was declared


@dataclass(frozen=True)
class Estimator:
    """The tensors are [rows, 1], on the denoiser's range."""

    amplitude: Tensor  # of the Gaussian prior
    highest: Tensor  # level
    zero: Tensor  # the value of x = 0
    colour: float  # the factor of ADMM's level
    effort: Effort
    random: torch.Generator
    on_round: Callable[[], None]

    def estimate(
        self, problem: Problem, variance: Variance, state: Split, gain: Tensor, light: Light, unknown: bool
    ) -> Steps[Estimate]:
        """If the noise is `unknown`, `variance` is the start's. `gain` is `Responses.gain`."""
        explained, updates = torch.ones_like(self.amplitude, dtype=torch.bool), self.effort.noise_updates
        hasty = unknown and self.effort.cycles == 1 and not light.poisson
        if hasty and (solved := (yield from self._in_haste(problem, state, light))):
            return Estimate(solved, variance, explained)
        if updates:
            fitted, state = yield from likelihood.fit_noise(
                problem, variance, state, gain, self._level, updates, light, self.random, self.on_round
            )
            excess = (fitted.scale - (0 if unknown else 2 * variance.scale)) * variance.shape.mean(
                1, keepdim=True
            )
            signal = spectrum.flat_fit(problem.operator, problem.target)[1].square().mean(1, keepdim=True)
            explained, variance = excess < STRONG_NOISE * signal + 1e-4, fitted if unknown else variance
        return Estimate(
            (yield from self._solve(problem._replace(noise=variance.total), state)), variance, explained
        )

    def _in_haste(self, problem: Problem, state: Split, light: Light) -> Steps[Solved | None]:
        """The image under the start's noise, where a fit of the noise would not be worth its passes."""
        operator = problem.operator
        if isinstance(operator, Fourier):  # Its spectrum shows the noise about as well as one update would.
            return (yield from self._solve(problem, state))
        if operator.multiplexes and operator.direct:
            trial = yield from self._solve(problem, state)
            if likelihood.is_harmless(problem, trial.image, trial.level, light, self.random):
                return trial
        return None

    def _level(self, problem: Problem) -> Steps[Tensor]:
        return admm.level((yield from admm.seen_share(problem, self.random)), self.amplitude).minimum(
            self.highest
        )

    def _solve(self, problem: Problem, state: Split) -> Steps[Solved]:
        share, cycles = (yield from admm.seen_share(problem, self.random)), self.effort.cycles
        level = self.colour * admm.level(share, self.amplitude).minimum(self.highest)
        floored = above_zero(problem, state.image, self.zero) if problem.bounds is None else problem
        total = torch.zeros_like(level)
        for _ in range(self.effort.runs):
            image, last = yield from admm.admm(
                floored, state, level, share, cycles, self.random, self.on_round
            )
            total = total + image
        image = yield from admm.consistent(problem, total / self.effort.runs, level)
        return Solved(image, last, level, share, cycles)
