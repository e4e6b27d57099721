"""Adam (Kingma and Ba, 2015), which Bora et al. use in practice. An optimiser.

    m' = β₁ m + (1 − β₁) ∇U;  v' = β₂ v + (1 − β₂) ∇U²;  z' = z − η m̂ / (sqrt(v̂) + ε), projected on the ball

The hats undo the bias of starting m and v at zero.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.samplers.parts.core import (
    Controls,
    Energy,
    Point,
    Sampler,
    given_or,
    option,
    potential_grad,
    progress,
    project,
)

# Left out, the step size falls along a cosine over the burn-in. These suit positions of order one.
FIRST_STEP = 0.2
LAST_STEP = 0.002


class State(NamedTuple):
    point: Point
    step_size: Tensor
    mean: Tensor
    squares: Tensor
    first_beta: Tensor


class Adam(Sampler[State]):
    optimiser = True
    options = ("beta1", "beta2", "epsilon")

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        return State(
            point, _step_size(controls), torch.zeros_like(noise), torch.zeros_like(noise), controls.beta
        )

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        beta1, beta2 = option(controls, "beta1", 0.9), option(controls, "beta2", 0.999)
        # Early in an annealing the prior's share of ∇U is huge, and v would remember it long after.
        grad = potential_grad(state.point, controls) * (controls.beta / state.first_beta)
        mean, squares = grad.lerp(state.mean, beta1), grad.square().lerp(state.squares, beta2)
        count = controls.step + 1
        spread = (squares / (1 - beta2**count)).sqrt() + option(controls, "epsilon", 1e-8)
        step_size = _step_size(controls)
        move = -step_size * controls.decay / (1 - beta1**count) * mean / spread
        new = energy(project(state.point.position + move, controls))
        return State(new, step_size, mean, squares, state.first_beta), torch.ones_like(controls.tuning)


def _step_size(controls: Controls) -> Tensor:
    left = (1 + torch.cos(math.pi * progress(controls))) / 2
    return given_or(controls.step_size, LAST_STEP + (FIRST_STEP - LAST_STEP) * left)
