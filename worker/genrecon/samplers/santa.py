"""Santa (Chen, Carlson, Gan, Li and Carin, 2016): from sampling to optimisation. An optimiser.

Exploration is the thermostat's symmetric splitting, with one thermostat for each coordinate, in RMSprop's
preconditioner, while the annealing schedule cools the target. Refinement stops the noise and freezes the
thermostats, which leaves descent with a learned momentum and a learned step for each coordinate.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.samplers.parts import preconditioning
from genrecon.samplers.parts.core import Controls, Energy, Point, Sampler, option, outside, project
from genrecon.samplers.parts.dynamics import damping, drift, kick, rub, thermostat, tuned_step

SAFETY = 0.5
# Left out, μ h² is this. A single coordinate's p² is noisy, so it is below that of `sgnht`.
RATE = 0.002


class State(NamedTuple):
    point: Point
    step_size: Tensor
    curvature: Tensor
    momentum: Tensor
    friction: Tensor  # [chain, d]: the thermostats, times the step size
    rmsprop: preconditioning.RmsProp


class Santa(Sampler[State]):
    """Option `exploration`: its number of steps, 70% of the burn-in if left out."""

    optimiser = True
    options = ("exploration", "friction", "thermostat", "smoothing", "damping")

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        found = preconditioning.probe(preconditioning.Unit(), energy, point, controls, noise)
        step_size = tuned_step(preconditioning.stiffness(found, controls), SAFETY, controls)
        friction = damping(step_size, controls).expand_as(noise)
        return State(point, step_size, found, noise, friction, preconditioning.RmsProp.start(point, controls))

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        old = state.point
        exploring = controls.step < option(controls, "exploration", 0.7 * controls.burn_in)
        rmsprop = state.rmsprop.update(old, controls)
        step_size = tuned_step(preconditioning.stiffness(state.curvature, controls), SAFETY, controls)
        time, heating = step_size * controls.decay, damping(step_size, controls)
        rate = option(controls, "thermostat", RATE / step_size.square()) * step_size * time / 2 * exploring

        before = state.momentum + kick(rmsprop.preconditioner, old, time / 2, controls)
        friction = thermostat(state.friction, before.square(), rate, controls)
        # A thermostat that froze near or below zero would never let its coordinate come to rest.
        friction = torch.where(exploring, friction, friction.maximum(heating))
        after = rub(before, friction * controls.decay, heating * controls.decay * exploring, noise)
        friction = thermostat(friction, after.square(), rate, controls)

        move = drift(before + after, time / 2, controls)
        target = old.position + rmsprop.preconditioner.push(move)
        new = energy(project(target, controls))
        # The wall of the ball takes the momentum; turning round would keep the chain from sliding along it.
        momentum = after * ~outside(target, controls) + kick(rmsprop.preconditioner, new, time / 2, controls)
        move = (new.position - old.position) / rmsprop.preconditioner.scale
        found = preconditioning.track(rmsprop.preconditioner, state.curvature, old, move, new, controls)
        return State(new, step_size, found, momentum, friction, rmsprop), torch.ones_like(exploring)
