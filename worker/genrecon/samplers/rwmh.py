"""Random-walk Metropolis (Metropolis et al., 1953). Exact.

    w = z + σ B ξ, accepted with probability min(1, π(w)/π(z))

σ is the step size and B the diagonal preconditioner of the mass. Only the tuning looks at gradients.
"""

from typing import NamedTuple

from torch import Tensor

from genrecon.samplers.parts import curvature
from genrecon.samplers.parts.core import Controls, Energy, Point, Sampler
from genrecon.samplers.parts.metropolis import Mass, Tuner, accept

# Optimal in many dimensions, as is the first guess (Roberts, Gelman and Gilks, 1997).
TARGET = 0.234


class State(NamedTuple):
    point: Point
    step_size: Tensor
    tuner: Tuner  # of σ sqrt(β), which annealing changes little
    mass: Mass


class Rwmh(Sampler[State]):
    exact = True
    options = ("target_acceptance", "adapt_mass")

    def normals(self, dimension: int) -> int:
        return dimension + 1

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        stiffness = curvature.stiffness(curvature.probe(energy, point, noise[:, 1:]), controls)
        guess = 2.38 * (stiffness * point.position.shape[1]).rsqrt()
        tuner = Tuner(guess, guess)
        return State(
            point, tuner.step_size(controls, controls.beta.rsqrt()), tuner, Mass.start(point, controls)
        )

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        sigma = state.tuner.step_size(controls, controls.beta.rsqrt())
        new = energy(state.point.position + sigma * state.mass.preconditioner.push(noise[:, 1:]))
        verdict = accept(state.point, new, 0.0, controls, noise[:, :1])
        tuner = state.tuner.update(verdict.probability, TARGET, controls)
        return State(verdict.point, sigma, tuner, state.mass.update(verdict, controls)), verdict.accepted
