"""One step of Langevin dynamics in a frame B, that is with the preconditioner P = B Bᵀ:

    z' = z − η P ∇U(z) + sqrt(2η/β) B ξ

The samplers that use it freeze P during the burn-in. The correction Γ, the divergence of P, is then zero.
"""

from typing import NamedTuple

from torch import Tensor

from genrecon.samplers import frame as frames
from genrecon.samplers.core import Controls, Energy, Point, given_or, outside, potential_grad, select

# The tuned step size, over the inverse of the curvature in the frame.
SAFETY = 0.75


class Step(NamedTuple):
    point: Point
    step_size: Tensor
    curvature: Tensor
    moved: Tensor


def step_size(found: Tensor, controls: Controls) -> Tensor:
    return given_or(controls.step_size, SAFETY / frames.stiffness(found, controls))


def step(
    frame: frames.Frame, energy: Energy, old: Point, found: Tensor, controls: Controls, noise: Tensor
) -> Step:
    """`found` is the curvature so far. A chain that would leave the ball stays."""
    size = step_size(found, controls)
    eta = size * controls.decay
    move = (2 * eta / controls.beta).sqrt() * noise - eta * frame.pull(potential_grad(old, controls))
    new = energy(old.position + frame.push(move))
    blocked = outside(new.position, controls)
    return Step(
        select(blocked, old, new), size, frames.track(frame, found, old, move, new, controls), ~blocked
    )
