"""Stochastic-gradient HMC (Chen, Fox and Guestrin, 2014): underdamped Langevin dynamics.

A step is half a kick, half a drift, friction and noise, half a drift, half a kick: the BAOAB splitting of
Leimkuhler and Matthews (2013). It is biased by O(h²), and not at all in the position of a Gaussian.
"""

from typing import NamedTuple

from torch import Tensor

from genrecon.samplers.parts import curvature
from genrecon.samplers.parts.core import Controls, Energy, Point, Sampler
from genrecon.samplers.parts.dynamics import damping, glide, kick, rub, tuned_step
from genrecon.samplers.parts.preconditioning import Unit

SAFETY = 0.5


class State(NamedTuple):
    point: Point
    step_size: Tensor
    curvature: Tensor
    momentum: Tensor


class Sghmc(Sampler[State]):
    options = ("friction",)

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        found = curvature.probe(energy, point, noise)
        return State(point, tuned_step(curvature.stiffness(found, controls), SAFETY, controls), found, noise)

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        step_size = tuned_step(curvature.stiffness(state.curvature, controls), SAFETY, controls)
        time, friction = step_size * controls.decay, damping(step_size, controls) * controls.decay
        before = state.momentum + kick(Unit(), state.point, time / 2, controls)
        after = rub(before, friction, friction, noise)
        end = glide(energy, Unit(), state.point, before, after, time, controls)
        momentum = end.momentum + kick(Unit(), end.point, time / 2, controls)
        found = curvature.track(state.curvature, state.point, end.proposal, controls)
        return State(end.point, step_size, found, momentum), end.moved
