"""The Metropolis-adjusted Langevin algorithm: the CS-SGLD paper's Metropolis-Hastings SGLD (4.1). Exact.

    w = z − η ∇U(z) + sqrt(2η/β) ξ, accepted with probability min(1, π(w) P(z | w) / (π(z) P(w | z)))

The paper's chain also idles half of the time. That serves its proof and changes no distribution.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.samplers.parts import curvature
from genrecon.samplers.parts.core import Controls, Energy, Point, Sampler, dot, norm, potential_grad
from genrecon.samplers.parts.metropolis import Tuner, accept

# Optimal in many dimensions (Roberts and Rosenthal, 1998).
TARGET = 0.574


class State(NamedTuple):
    point: Point
    step_size: Tensor
    tuner: Tuner


class Mala(Sampler[State]):
    """Option `max_step`: the paper's r, as for CS-SGLD."""

    exact = True
    options = ("target_acceptance", "max_step")

    def normals(self, dimension: int) -> int:
        return dimension + 1

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        guess = 0.5 / curvature.stiffness(curvature.probe(energy, point, noise[:, 1:]), controls)
        tuner = Tuner(guess, guess)
        return State(point, tuner.step_size(controls), tuner)

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        old, forward = state.point, noise[:, 1:]
        eta = state.tuner.step_size(controls)
        spread = (2 * eta / controls.beta).sqrt()
        grad = potential_grad(old, controls)
        move = spread * forward - eta * grad
        new = energy(old.position + move)

        # The noise that would lead back from the new position.
        backward = eta / spread * (grad + potential_grad(new, controls)) - forward
        correction = self.correction(forward, backward)
        if "max_step" in controls.options:
            longest = controls.options["max_step"]
            longest = torch.where(longest.isnan(), spread * (5 * move.shape[1]) ** 0.5, longest)
            correction = correction.masked_fill(norm(move) > longest, -torch.inf)
        verdict = accept(old, new, correction, controls, noise[:, :1])
        tuner = state.tuner.update(verdict.probability, TARGET, controls)
        return State(verdict.point, eta, tuner), verdict.accepted

    def correction(self, forward: Tensor, backward: Tensor) -> Tensor:
        """log P(z | w) − log P(w | z), from the noise of each direction."""
        return dot(forward - backward, forward + backward) / 2
