"""The accept step, and the tuning of step size and mass that its outcomes drive."""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.samplers.parts.core import (
    Controls,
    Point,
    dot,
    given_or,
    option,
    outside,
    potential_grad,
    progress,
    select,
)
from genrecon.samplers.parts.preconditioning import FROZEN_AT, Diagonal, balanced


class Verdict(NamedTuple):
    point: Point
    accepted: Tensor
    probability: Tensor


def accept(old: Point, new: Point, correction: Tensor | float, controls: Controls, normal: Tensor) -> Verdict:
    """Move to `new` with probability min(1, π(new)/π(old) exp(correction)); `normal` is [chain, 1].

    A NaN is a rejection, as is a position outside the ball.
    """
    # Differences come first: the terms themselves can be too large to subtract in float32.
    prior = dot(new.position - old.position, new.position + old.position) / 2
    log_ratio = correction - controls.beta * (new.energy - old.energy) - controls.prior_weight * prior
    probability = log_ratio.clamp(max=0).exp().nan_to_num(0.0) * ~outside(new.position, controls)
    accepted = torch.special.ndtr(normal) < probability
    return Verdict(select(accepted, new, old), accepted, probability)


class Tuner(NamedTuple):
    """A Robbins-Monro search for the step size that gives a target acceptance rate."""

    trial: Tensor
    settled: Tensor  # the geometric mean of the trials since the mass froze

    def step_size(self, controls: Controls, unit: Tensor | float = 1.0) -> Tensor:
        """The given step size, or else the tuned one times `unit`."""
        return given_or(controls.step_size, unit * torch.where(controls.tuning, self.trial, self.settled))

    def update(self, probability: Tensor, target: float, controls: Controls) -> "Tuner":
        # The target moves while the chain anneals, so the gain stays large until late in the burn-in.
        gain = ((4.5 - 3.5 * progress(controls)) * controls.burn_in.rsqrt()).clamp(max=1)
        trial = self.trial * (gain * (probability - option(controls, "target_acceptance", target))).exp()
        share = 1 / (controls.step - FROZEN_AT * controls.burn_in + 1).clamp(min=1)
        return select(controls.tuning, Tuner(trial, self.settled.log().lerp(trial.log(), share).exp()), self)


class Mass(NamedTuple):
    """A diagonal mass from running moments: each scale is (var z / var ∇U)^¼.

    For independent Gaussian coordinates this is exact after two draws, where var z alone needs many.
    """

    preconditioner: Diagonal
    mean: Tensor  # [chain, 2, d]: of the position and of the gradient
    variance: Tensor
    moves: Tensor

    @staticmethod
    def start(point: Point, controls: Controls) -> "Mass":
        sample = _observe(point, controls)
        unit = Diagonal(torch.ones_like(point.position))
        return Mass(unit, sample, torch.zeros_like(sample), torch.zeros_like(point.energy))

    def update(self, verdict: Verdict, controls: Controls) -> "Mass":
        """Option `adapt_mass`: left out, it is on unless the step size is given."""
        wanted = option(controls, "adapt_mass", controls.step_size.isnan().to(controls.beta.dtype)) > 0
        # The first quarter of the burn-in is a descent, which says little about the target's scales.
        done = progress(controls)
        learning = wanted & verdict.accepted & (done >= 0.25) & (done < FROZEN_AT)
        moves = self.moves + 1
        share = (2 / (moves + 1))[:, :, None]
        offset = _observe(verdict.point, controls) - self.mean
        variance = (1 - share) * (self.variance + share * offset.square())
        trust = moves / (moves + 5)
        ratio = variance[:, 0] / variance[:, 1]
        usable = ratio.log().isfinite().all(1, keepdim=True)
        preconditioner = select(usable, balanced(ratio ** (trust / 4)), self.preconditioner)
        return select(learning, Mass(preconditioner, self.mean + share * offset, variance, moves), self)


def _observe(point: Point, controls: Controls) -> Tensor:
    return torch.stack([point.position, potential_grad(point, controls)], dim=1)
