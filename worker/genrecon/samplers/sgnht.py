"""The stochastic-gradient Nosé-Hoover thermostat (Ding et al., 2014).

It is SGHMC whose friction ξ follows dξ = μ (‖p‖²/d − 1) dt, and so rises until it absorbs the heat of noisy
gradients. The splitting is BADODAB (Leimkuhler and Shang, 2016), biased by O(h²).
"""

from typing import NamedTuple

from torch import Tensor

from genrecon.samplers.parts import curvature
from genrecon.samplers.parts.core import Controls, Energy, Point, Sampler, option
from genrecon.samplers.parts.dynamics import damping, glide, kick, rub, thermostat, tuned_step
from genrecon.samplers.parts.preconditioning import Unit

SAFETY = 0.5
# Left out, μ h² is this: the thermostat answers in about ten steps.
RATE = 0.01


class State(NamedTuple):
    point: Point
    step_size: Tensor
    curvature: Tensor
    momentum: Tensor
    friction: Tensor  # ξ times the step size


class Sgnht(Sampler[State]):
    """Options: `friction`, the strength of the injected noise and ξ's first value; `thermostat`, μ."""

    options = ("friction", "thermostat")

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        found = curvature.probe(energy, point, noise)
        step_size = tuned_step(curvature.stiffness(found, controls), SAFETY, controls)
        return State(point, step_size, found, noise, damping(step_size, controls))

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        step_size = tuned_step(curvature.stiffness(state.curvature, controls), SAFETY, controls)
        time = step_size * controls.decay
        rate = option(controls, "thermostat", RATE / step_size.square()) * step_size * time / 2

        before = state.momentum + kick(Unit(), state.point, time / 2, controls)
        friction = thermostat(state.friction, before.square().mean(1, keepdim=True), rate, controls)
        after = rub(before, friction * controls.decay, damping(step_size, controls) * controls.decay, noise)
        friction = thermostat(friction, after.square().mean(1, keepdim=True), rate, controls)
        end = glide(energy, Unit(), state.point, before, after, time, controls)
        momentum = end.momentum + kick(Unit(), end.point, time / 2, controls)

        found = curvature.track(state.curvature, state.point, end.proposal, controls)
        return State(end.point, step_size, found, momentum, friction), end.moved
