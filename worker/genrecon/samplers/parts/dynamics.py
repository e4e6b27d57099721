"""The exactly solvable parts from which the samplers with momentum are spliced.

The momentum is kept standard normal at every temperature, so annealing does not disturb it. With a
preconditioner B:

    dz = B p / sqrt(β) dt                          drift
    dp = −sqrt(β) Bᵀ ∇U dt                         kick
         − γ p dt + sqrt(2a) dW                    friction and noise, with a = γ at equilibrium

At β = 1 these are Hamilton's equations for U + ‖p‖²/2. The force is −∇U.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.samplers.parts.core import (
    Controls,
    Energy,
    Point,
    given_or,
    option,
    outside,
    potential_grad,
    select,
)
from genrecon.samplers.parts.preconditioning import Preconditioner

# Left out, the friction takes about this share of the momentum in a step.
DAMPING = 0.1


def kick(preconditioner: Preconditioner, point: Point, time: Tensor, controls: Controls) -> Tensor:
    """The change of the momentum over that time."""
    return preconditioner.pull(potential_grad(point, controls)) * (-time * controls.beta.sqrt())


def drift(momentum: Tensor, time: Tensor, controls: Controls) -> Tensor:
    """The move over that time, in the preconditioner's coordinates."""
    return momentum * (time * controls.beta.rsqrt())


def rub(momentum: Tensor, friction: Tensor, heating: Tensor, noise: Tensor) -> Tensor:
    """Friction and noise over one step; `friction` is γ and `heating` is a, each times the step's length."""
    # A thermostat takes the friction through zero, where the ratio tends to 2.
    ratio = torch.where(friction == 0, 2.0, -torch.expm1(-2 * friction) / friction)
    return momentum * (-friction).exp() + noise * (heating * ratio).sqrt()


def damping(step_size: Tensor, controls: Controls) -> Tensor:
    """The option `friction`, times the step size."""
    return option(controls, "friction", DAMPING / step_size) * step_size


def thermostat(friction: Tensor, kinetic: Tensor, rate: Tensor, controls: Controls) -> Tensor:
    """Raise the friction while p² is above 1, and lower it while p² is below."""
    # The first descent frees so much energy that the friction would take the whole run to come down again.
    excess = torch.where(controls.tuning, kinetic.clamp(max=10), kinetic) - 1
    return friction + rate * excess


def tuned_step(stiffness: Tensor, safety: float, controls: Controls) -> Tensor:
    """The given step size, or else the h with h² × stiffness = safety. Splitting is stable below 4."""
    return given_or(controls.step_size, (safety / stiffness).sqrt())


def jittered(step_size: Tensor, controls: Controls, normal: Tensor) -> Tensor:
    """A trajectory of fixed length can end where it began. Option `jitter`: none for a given step size."""
    jitter = option(controls, "jitter", 0.2 * controls.step_size.isnan())
    return step_size * (1 + jitter * torch.erf(normal * 0.5**0.5))


class Glide(NamedTuple):
    point: Point
    momentum: Tensor
    moved: Tensor
    move: Tensor  # in the preconditioner's coordinates
    proposal: Point


def glide(
    energy: Energy,
    preconditioner: Preconditioner,
    old: Point,
    before: Tensor,
    after: Tensor,
    time: Tensor,
    controls: Controls,
) -> Glide:
    """Half a drift with the momentum from before the friction, and half with that from after it.

    A chain that would leave the ball stays and turns round.
    """
    move = drift(before + after, time / 2, controls)
    new = energy(old.position + preconditioner.push(move))
    blocked = outside(new.position, controls)
    return Glide(select(blocked, old, new), torch.where(blocked, -after, after), ~blocked, move, new)
