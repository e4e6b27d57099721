"""Gradient descent, the baseline of Bora, Jalal, Price and Dimakis (2017). An optimiser.

z' = z − η ∇U(z), projected on the ball
"""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.samplers.parts import curvature
from genrecon.samplers.parts.core import (
    Controls,
    Energy,
    Point,
    Sampler,
    dot,
    given_or,
    norm,
    potential_grad,
    project,
)

# The tuned step size, over the inverse of the curvature.
SAFETY = 0.75
# A move below this share of the position's length is short.
SHORT = 0.01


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
        found = torch.where(_is_noise(old, new), found.minimum(state.curvature), found)
        return State(new, step_size, found), torch.ones_like(controls.tuning)


def _is_noise(old: Point, new: Point) -> Tensor:
    """A minibatch changes the gradient however short the move, which would shrink the step without end.

    A step that is too long shows otherwise: the gradient then changes along the move.
    """
    move, change = new.position - old.position, new.grad - old.grad
    return (norm(move) < SHORT * norm(old.position)) & (dot(move, change) < 0.95 * norm(move) * norm(change))


def _step_size(found: Tensor, controls: Controls) -> Tensor:
    return given_or(controls.step_size, SAFETY / curvature.stiffness(found, controls))
