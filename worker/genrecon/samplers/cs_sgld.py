"""CS-SGLD: Nguyen, Jagatap and Hegde, "Provable Compressed Sensing with Generative Priors via Langevin
Dynamics", update 3.2 and Algorithm 1.

    z' = z − η (∇E(z) + λz/β) + sqrt(2η/β) ξ

The chain stays at z if z' leaves the ball or lies further than r from z. It is biased by O(η).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.samplers import curvature
from genrecon.samplers.core import Controls, Energy, Point, Sampler, given_or, norm, potential_grad, select

# The tuned step size, over the inverse of the curvature. While it adapts, it settles at the edge of
# stability, where progress is quickest; so it steps back from there when it freezes.
TUNING, FROZEN = 1.0, 0.75
# While tuning, the drift moves a coordinate by at most this much, in the root mean square.
TRUST = 0.5


class State(NamedTuple):
    point: Point
    step_size: Tensor
    curvature: Tensor


class CsSgld(Sampler[State]):
    """Option `max_step`: the paper's r. NaN takes sqrt(10ηd/β); without it no step is too long."""

    options = ("max_step",)

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        found = _trusted(curvature.probe(energy, point, noise), point)
        return State(point, _step_size(found, controls), found)

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        old = state.point
        step_size = _step_size(state.curvature, controls)
        eta = step_size * controls.decay
        variance = 2 * eta / controls.beta
        move = variance.sqrt() * noise - eta * potential_grad(old, controls)
        new = energy(old.position + move)

        rejected = norm(new.position) > controls.radius
        if "max_step" in controls.options:
            rejected |= norm(move) > given_or(
                controls.options["max_step"], (5 * variance * move.shape[1]).sqrt()
            )
        point, found = select(rejected, old, new), curvature.track(state.curvature, old, new, controls)
        return State(point, step_size, torch.where(controls.tuning, _trusted(found, point), found)), ~rejected


def _trusted(found: Tensor, point: Point) -> Tensor:
    """A secant taken on a plateau says nothing of the cliff beside it."""
    return torch.maximum(found, norm(point.grad) / (TRUST * point.grad.shape[1] ** 0.5))


def _step_size(found: Tensor, controls: Controls) -> Tensor:
    safety = torch.where(controls.tuning, TUNING, FROZEN)
    return given_or(controls.step_size, safety / curvature.stiffness(found, controls))
