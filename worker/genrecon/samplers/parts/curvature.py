"""Each chain's running estimate of the energy's curvature, from which unadjusted samplers take their step."""

import torch
from torch import Tensor

from genrecon.samplers.parts.core import Controls, Energy, Point, norm

MEMORY = 0.1


def secant(old: Point, new: Point) -> Tensor:
    """‖Δ∇E‖/‖Δz‖, [chain, 1]. NaN for a chain that did not move."""
    return norm(new.grad - old.grad) / norm(new.position - old.position)


def probe(energy: Energy, point: Point, noise: Tensor) -> Tensor:
    """A cautious first estimate: the secant down the gradient, where the stiff directions show."""
    direction = point.grad / norm(point.grad).clamp(min=1e-30) + 0.1 * noise / norm(noise)
    return 2 * secant(point, energy(point.position - 0.3 * direction)).nan_to_num(0.0)


def track(curvature: Tensor, old: Point, new: Point, controls: Controls) -> Tensor:
    """The running mean of the secants. It freezes when the burn-in ends."""
    seen = secant(old, new)
    return torch.where(controls.tuning & seen.isfinite(), curvature.lerp(seen, MEMORY), curvature)


def stiffness(curvature: Tensor, controls: Controls) -> Tensor:
    """The curvature of the potential U."""
    return (curvature + controls.prior_weight / controls.beta).clamp(min=1e-12)
