"""Gradient descent, the baseline of Bora, Jalal, Price and Dimakis (2017). An optimiser.

z' = z − η ∇U(z), projected on the ball
"""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.samplers import curvature
from genrecon.samplers.core import Controls, Energy, Point, Sampler, given_or, potential_grad, project

# The tuned step size, over the inverse of the curvature.
SAFETY = 0.75


class State(NamedTuple):
    point: Point
    step_size: Tensor
    curvature: Tensor


class Gd(Sampler[State]):
    optimiser = True

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        found = curvature.probe(energy, point, noise)
        return State(point, _step_size(found, controls), found)

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        old = state.point
        step_size = _step_size(state.curvature, controls)
        move = -step_size * controls.decay * potential_grad(old, controls)
        new = energy(project(old.position + move, controls))
        found = curvature.track(state.curvature, old, new, controls)
        return State(new, step_size, found), torch.ones_like(controls.tuning)


def _step_size(found: Tensor, controls: Controls) -> Tensor:
    return given_or(controls.step_size, SAFETY / curvature.stiffness(found, controls))
