"""Hamiltonian Monte Carlo (Neal, "MCMC using Hamiltonian dynamics", 2011). Exact.

Each step draws a momentum, follows H = βU + ‖p‖²/2 for `leapfrog_steps` steps of kick, drift, kick, and
accepts the end with probability min(1, exp(−ΔH)).
"""

from typing import NamedTuple

from torch import Tensor

from genrecon.samplers.parts import curvature
from genrecon.samplers.parts.core import Controls, Energy, Point, Sampler, dot
from genrecon.samplers.parts.dynamics import drift, jittered, kick
from genrecon.samplers.parts.metropolis import Mass, Tuner, accept

TARGET = 0.7


class State(NamedTuple):
    point: Point
    step_size: Tensor
    tuner: Tuner
    mass: Mass


class Hmc(Sampler[State]):
    exact = True
    options = ("target_acceptance", "adapt_mass", "jitter")

    def __init__(self, leapfrog_steps: int = 8) -> None:
        self.leapfrog_steps = leapfrog_steps

    def normals(self, dimension: int) -> int:
        return dimension + 2

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        guess = curvature.stiffness(curvature.probe(energy, point, noise[:, 2:]), controls).rsqrt()
        tuner = Tuner(guess, guess)
        return State(point, tuner.step_size(controls), tuner, Mass.start(point, controls))

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        step_size, preconditioner, drawn = (
            state.tuner.step_size(controls),
            state.mass.preconditioner,
            noise[:, 2:],
        )
        time = jittered(step_size, controls, noise[:, 1:2])
        point = state.point
        momentum = drawn + kick(preconditioner, point, time / 2, controls)
        for left in reversed(range(self.leapfrog_steps)):
            point = energy(point.position + preconditioner.push(drift(momentum, time, controls)))
            momentum = momentum + kick(preconditioner, point, time if left else time / 2, controls)

        verdict = accept(
            state.point, point, dot(drawn - momentum, drawn + momentum) / 2, controls, noise[:, :1]
        )
        tuner = state.tuner.update(verdict.probability, TARGET, controls)
        return State(verdict.point, step_size, tuner, state.mass.update(verdict, controls)), verdict.accepted
