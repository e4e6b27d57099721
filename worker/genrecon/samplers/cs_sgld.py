"""CS-SGLD: Nguyen, Jagatap and Hegde, "Provable Compressed Sensing with Generative Priors via Langevin
Dynamics", update 3.2 and Algorithm 1.

    z' = z − η (∇E(z) + λz/β) + sqrt(2η/β) ξ

The chain stays at z if z' leaves the ball or lies further than r from z. It is biased by O(η).

A chain that finds its own step size also searches for its start: through most of the burn-in each move
carries on part of the last, which crosses the flat directions several times faster. Every kept draw, and
every step of a chain with a given step size, follows the update above.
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
    given_or,
    norm,
    potential_grad,
    select,
)

# A tuned step is the inverse of the curvature, which brings it to the edge of stability, where progress is
# quickest. It freezes at this share of the inverse of the highest curvature in the last quarter of tuning.
FROZEN = 0.9
# A secant taken on a plateau says nothing of the cliff beside it. So a tuned step is cut short if the energy
# would move the coordinates further than this, in the root mean square: while tuning, and afterwards.
TRUST = 0.5, 1.5
# The search: its share of the burn-in, of the last move that it carries on, and of the noise's variance.
SEARCH, MOMENTUM, SEARCH_NOISE = 0.75, 0.85, 0.05


class State(NamedTuple):
    point: Point
    step_size: Tensor
    curvature: Tensor
    peak: Tensor
    move: Tensor


class CsSgld(Sampler[State]):
    """Option `max_step`: the paper's r. NaN takes sqrt(10ηd/β); without it no step is too long."""

    options = ("max_step",)

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        found = curvature.probe(energy, point, noise)
        return State(point, _step_size(found, found, controls), found, found, torch.zeros_like(noise))

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        old, dimension = state.point, noise.shape[1]
        step_size = _step_size(state.curvature, state.peak, controls)
        trusted = torch.where(controls.tuning, *TRUST) * dimension**0.5 / norm(old.grad)
        eta = given_or(controls.step_size, step_size.minimum(trusted)) * controls.decay
        variance = 2 * eta / controls.beta
        early = controls.step < SEARCH * controls.burn_in
        searching = early & controls.step_size.isnan()
        spread = torch.where(searching, SEARCH_NOISE * variance, variance).sqrt()
        # It builds up as Nesterov's does, because the first steps rest on a rough guess of the curvature.
        momentum = searching * (1 - 3 / (controls.step + 3)).clamp(max=MOMENTUM)
        move = (spread * noise - eta * potential_grad(old, controls)).addcmul(momentum, state.move)
        new = energy(old.position + move)

        rejected = norm(new.position) > controls.radius
        if "max_step" in controls.options:
            rejected |= norm(move) > given_or(controls.options["max_step"], (5 * variance * dimension).sqrt())
        found = curvature.track(state.curvature, old, new, controls)
        # A chain whose steps are refused learns nothing from their secants, and has to shorten them.
        found = torch.where(
            controls.tuning & rejected, 1.3 * curvature.stiffness(state.curvature, controls), found
        )
        peak = torch.where(early, found, state.peak.maximum(found))
        moved = ~rejected
        return State(select(rejected, old, new), step_size, found, peak, move * moved), moved


def _step_size(found: Tensor, peak: Tensor, controls: Controls) -> Tensor:
    tuned = torch.where(controls.tuning, found, peak / FROZEN)
    # Where only the prior pulls, a full step would forget the position and double the variance.
    return given_or(
        controls.step_size, 1 / (curvature.stiffness(tuned, controls) + controls.prior_weight / controls.beta)
    )
