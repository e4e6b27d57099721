"""One step of Langevin dynamics preconditioned by P = B Bᵀ:

    z' = z − η P ∇U(z) + sqrt(2η/β) B ξ

The samplers that use it freeze P during the burn-in. The correction Γ, the divergence of P, is then zero.
"""

from torch import Tensor

from genrecon.samplers.parts import preconditioning
from genrecon.samplers.parts.core import Controls, Energy, Point, given_or, outside, potential_grad, select


def step_size(found: Tensor, safety: float, controls: Controls) -> Tensor:
    """The given step size, or else `safety` over the curvature in the preconditioner's coordinates."""
    return given_or(controls.step_size, safety / preconditioning.stiffness(found, controls))


def step(
    preconditioner: preconditioning.Preconditioner,
    energy: Energy,
    old: Point,
    eta: Tensor,
    found: Tensor,
    controls: Controls,
    noise: Tensor,
) -> tuple[Point, Tensor, Tensor]:
    """The next point, the updated curvature `found`, and who moved. None leaves the ball."""
    move = (2 * eta / controls.beta).sqrt() * noise - eta * preconditioner.pull(potential_grad(old, controls))
    new = energy(old.position + preconditioner.push(move))
    blocked = outside(new.position, controls)
    return (
        select(blocked, old, new),
        preconditioning.track(preconditioner, found, old, move, new, controls),
        ~blocked,
    )
