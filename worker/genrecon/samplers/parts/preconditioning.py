"""Preconditioners as changes of coordinates: a move u becomes the move B u of the position.

A sampler that is run in those coordinates is preconditioned by B Bᵀ, or has the mass (B Bᵀ)⁻¹.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from genrecon.samplers.parts import curvature
from genrecon.samplers.parts.core import Controls, Energy, Point, option, potential_grad, progress, select

# Preconditioners stop changing at this share of the burn-in, so that the step size can settle on them.
FROZEN_AT = 0.8


class Preconditioner(Protocol):
    def push(self, move: Tensor) -> Tensor:
        """B u."""

    def pull(self, grad: Tensor) -> Tensor:
        """Bᵀ g."""


class Unit(NamedTuple):
    """No preconditioner."""

    def push(self, move: Tensor) -> Tensor:
        return move

    def pull(self, grad: Tensor) -> Tensor:
        return grad


class Diagonal(NamedTuple):
    scale: Tensor  # [chain, d]

    def push(self, move: Tensor) -> Tensor:
        return self.scale * move

    def pull(self, grad: Tensor) -> Tensor:
        return self.scale * grad


class Dense(NamedTuple):
    matrix: Tensor  # [chain, d, k]

    def push(self, move: Tensor) -> Tensor:
        return (self.matrix * move[:, None, :]).sum(2)

    def pull(self, grad: Tensor) -> Tensor:
        return (self.matrix * grad[:, :, None]).sum(1)


def balanced(scale: Tensor) -> Diagonal:
    """The scales over their geometric mean: the preconditioner sets the shape of a step and leaves its size
    alone.
    """
    return Diagonal((scale / scale.log().mean(1, keepdim=True).exp()).nan_to_num(1.0))


class RmsProp(NamedTuple):
    """The preconditioner 1/(sqrt(v) + ε), where v is a running mean of ∇U².

    Options: `smoothing`, the weight of the old v; `damping`, ε as a share of the mean of sqrt(v).
    """

    preconditioner: Diagonal
    squares: Tensor

    @staticmethod
    def start(point: Point, controls: Controls) -> "RmsProp":
        # One gradient says nothing of the shape: a coordinate near zero would get a huge step.
        ones = torch.ones_like(point.position)
        return RmsProp(Diagonal(ones), ones * potential_grad(point, controls).square().mean(1, keepdim=True))

    def update(self, point: Point, controls: Controls) -> "RmsProp":
        seen = potential_grad(point, controls).square()
        squares = seen.lerp(self.squares, option(controls, "smoothing", 0.95))
        root = squares.sqrt()
        preconditioner = balanced(
            (root + option(controls, "damping", 0.01) * root.mean(1, keepdim=True)).rsqrt()
        )
        return select(progress(controls) < FROZEN_AT, RmsProp(preconditioner, squares), self)


def _view(preconditioner: Preconditioner, move: Tensor, point: Point, controls: Controls) -> Point:
    return Point(move, point.energy, preconditioner.pull(potential_grad(point, controls)))


def _without_prior(controls: Controls) -> Controls:
    # The prior is no longer round in the preconditioner's coordinates, so `_view` makes it part of the
    # gradient.
    return controls._replace(prior_weight=torch.zeros_like(controls.prior_weight))


def probe(
    preconditioner: Preconditioner, energy: Energy, point: Point, controls: Controls, noise: Tensor
) -> Tensor:
    """A first estimate of the potential's curvature in the preconditioner's coordinates."""

    def whitened(move: Tensor) -> Point:
        return _view(preconditioner, move, energy(point.position + preconditioner.push(move)), controls)

    return curvature.probe(whitened, _view(preconditioner, torch.zeros_like(noise), point, controls), noise)


def track(
    preconditioner: Preconditioner, found: Tensor, old: Point, move: Tensor, new: Point, controls: Controls
) -> Tensor:
    """The estimate after the move from `old` to `new`."""
    start, end = (
        _view(preconditioner, torch.zeros_like(move), old, controls),
        _view(preconditioner, move, new, controls),
    )
    return curvature.track(found, start, end, _without_prior(controls))


def stiffness(found: Tensor, controls: Controls) -> Tensor:
    """The curvature of the potential U in the preconditioner's coordinates."""
    return curvature.stiffness(found, _without_prior(controls))
