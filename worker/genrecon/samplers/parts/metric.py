"""Position-dependent metrics G(z) for the Riemannian samplers. Like step sizes, they refer to U.

A metric is worked with in float64, since its condition number multiplies the rounding of every solve.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast, runtime_checkable

import torch
from torch import Tensor

from genrecon.samplers.parts.core import Controls, Energy, LeastSquares, Point
from genrecon.samplers.parts.preconditioning import FROZEN_AT

Memory = tuple[Tensor, ...]

# How often the anchors are renewed after the first, and how many are kept.
RENEWALS = 5
ANCHORS = 3


@runtime_checkable
class Smooth(Protocol):
    """An energy with three derivatives."""

    def hessian(self, position: Tensor, /) -> Tensor:
        """[chain, d, d]."""

    def hessian_slopes(self, position: Tensor, /) -> Tensor:
        """[chain, k, d, d]: the Hessian's derivative along each coordinate k."""


class Local(NamedTuple):
    """A metric at one position, with its derivative ∂G/∂z_k = Σ_a basis[a] slopes[a, k]."""

    matrix: Tensor  # [chain, d, d]
    basis: Tensor  # [chain, a, d, d]
    slopes: Tensor  # [chain, a, d]

    def gradient(self, weights: Tensor) -> Tensor:
        """∇ Σ_ij weights_ij G_ij(z), for fixed weights [chain, d, d]."""
        return ((self.basis.flatten(2) @ weights.flatten(1)[:, :, None]) * self.slopes).sum(1)


class Field(ABC):
    """A metric for the length of one step."""

    @abstractmethod
    def matrix(self, position: Tensor) -> Tensor: ...

    @abstractmethod
    def local(self, position: Tensor) -> Local: ...


class Metric(ABC):
    """Makes the field of each step. What it learns in the burn-in is its memory, kept in the state."""

    def learn(self, energy: Energy, point: Point, memory: Memory, controls: Controls) -> Memory:
        """The memory after seeing this point. It is empty at first."""
        return memory

    @abstractmethod
    def field(self, energy: Energy, memory: Memory, controls: Controls) -> Field: ...


def inverse_root(matrix: Tensor) -> Tensor:
    """L⁻¹, where L Lᵀ = G is the Cholesky factorisation. NaN for a chain whose G has none."""
    lower, failed = torch.linalg.cholesky_ex(matrix)
    inverse: Tensor = torch.linalg.solve_triangular(lower, _identity(matrix), upper=False)
    return inverse.masked_fill(failed[:, None, None] != 0, torch.nan)


def _identity(like: Tensor) -> Tensor:
    """[chain, d, d], for a tensor [chain, ..., d]."""
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device).expand(len(like), -1, -1)


class Given(Metric, Field):
    """Your own metric: a differentiable function from one position, [d], to a matrix, [d, d]."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self._matrix = torch.vmap(function)
        self._slopes = torch.vmap(torch.func.jacrev(function))

    def field(self, energy: Energy, memory: Memory, controls: Controls) -> Field:
        return self

    def matrix(self, position: Tensor) -> Tensor:
        return self._matrix(position)

    def local(self, position: Tensor) -> Local:
        return Local(self.matrix(position), self._slopes(position).movedim(3, 1), _identity(position))


class GaussNewton(Metric):
    """A smooth blend of the Gauss-Newton matrices at a few anchors, which the chain drops as it warms up.

    A ReLU network's own Gauss-Newton matrix jumps, which no Hamiltonian integrator can follow, and costs d
    gradients. Any smooth metric leaves the target exact, and this one costs no gradient once it is frozen.
    """

    def learn(self, energy: Energy, point: Point, memory: Memory, controls: Controls) -> Memory:
        period = (FROZEN_AT * controls.burn_in / RENEWALS).floor().clamp(min=1)
        step = controls.step
        due = controls.tuning & (step > 0) & (step % period == 0) & (step <= RENEWALS * period)
        if memory and not due.any():
            return memory
        found = point.position[:, None], cast(LeastSquares, energy).gauss_newton(point.position)[:, None]
        if not memory:
            return tuple(new.repeat_interleave(ANCHORS, dim=1) for new in found)
        return tuple(
            torch.where(due.view(-1, *[1] * (old.ndim - 1)), torch.cat([old[:, 1:], new], dim=1), old)
            for old, new in zip(memory, found, strict=True)
        )

    def field(self, energy: Energy, memory: Memory, controls: Controls) -> Field:
        anchors, matrices = (part.double() for part in memory)
        # Without a prior, few measurements leave directions flat; the latents' own scale then bounds them.
        floor = (controls.prior_weight.clamp(min=1) / controls.beta)[:, :, None, None]
        rounding = 1e-6 * matrices.diagonal(dim1=2, dim2=3).sum(2)[:, :, None, None]
        return _Blend(anchors, matrices + (floor + rounding) * _identity(anchors)[:, None])


class _Blend(Field):
    """G(z) = Σ_a w_a G_a, with weights w_a ∝ (ℓ² + ‖z − z_a‖²)⁻³ and ℓ the anchors' spread."""

    POWER = 3

    def __init__(self, anchors: Tensor, matrices: Tensor) -> None:
        self.anchors, self.matrices = anchors, matrices
        self.width = 2 * anchors.var(1).sum(1)[:, None, None] + 1e-12

    def _weights(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """The weights, [chain, a, 1], and the gradients of their logarithms before they are normalised."""
        offsets = position[:, None] - self.anchors
        reach = self.width + offsets.square().sum(2, keepdim=True)
        return (-self.POWER * reach.log()).softmax(1), -2 * self.POWER * offsets / reach

    def _mix(self, weights: Tensor) -> Tensor:
        return (weights.mT @ self.matrices.flatten(2)).view_as(self.matrices[:, 0])

    def matrix(self, position: Tensor) -> Tensor:
        return self._mix(self._weights(position)[0])

    def local(self, position: Tensor) -> Local:
        weights, pulls = self._weights(position)
        return Local(self._mix(weights), self.matrices, weights * (pulls - weights.mT @ pulls))


class SoftAbs(Metric):
    """The Hessian of βU with each eigenvalue x replaced by x coth(x/floor) (Betancourt, 2013)."""

    def __init__(self, floor: float = 1.0) -> None:
        self.floor = floor

    def field(self, energy: Energy, memory: Memory, controls: Controls) -> Field:
        if not isinstance(energy, Smooth):
            raise TypeError("SoftAbs needs an energy with a Hessian: use AutogradEnergy, or give a metric")
        return _SoftAbs(energy, self.floor / controls.beta, controls.prior_weight / controls.beta)


class _SoftAbs(Field):
    def __init__(self, energy: Smooth, floor: Tensor, prior: Tensor) -> None:
        self.energy, self.floor, self.prior = energy, floor, prior

    def _spectrum(self, position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The metric, the Hessian's eigenvalues in units of the floor, and its eigenvectors."""
        hessian = self.energy.hessian(position.to(self.floor.dtype)).double()
        # eigh raises on a NaN, and one diverged chain must not stop the others.
        finite = hessian.isfinite().all(2).all(1, keepdim=True)
        values, vectors = torch.linalg.eigh(torch.where(finite[:, :, None], hessian, 0.0))
        values = torch.where(finite, (values + self.prior) / self.floor, torch.nan)
        return (vectors * (self.floor * _soft(values))[:, None]) @ vectors.mT, values, vectors

    def matrix(self, position: Tensor) -> Tensor:
        return self._spectrum(position)[0]

    def local(self, position: Tensor) -> Local:
        matrix, values, vectors = self._spectrum(position)
        # The derivative of a matrix function scales by divided differences in the eigenbasis.
        rows, columns = values[:, :, None], values[:, None, :]
        close = (rows - columns).abs() < 1e-5 * (1 + rows.abs())
        divided = torch.where(
            close, _soft_slope((rows + columns) / 2), (_soft(rows) - _soft(columns)) / (rows - columns)
        )
        turn = vectors[:, None]
        slopes = turn.mT @ self.energy.hessian_slopes(position.to(self.floor.dtype)).double() @ turn
        return Local(matrix, turn @ (divided[:, None] * slopes) @ turn.mT, _identity(position))


def _soft(x: Tensor) -> Tensor:
    return torch.where(x == 0, 1.0, x / x.tanh())


def _soft_slope(x: Tensor) -> Tensor:
    return torch.where(x.abs() < 1e-4, 2 * x / 3, 1 / x.tanh() - x / x.sinh().square())


class Automatic(Metric):
    """Gauss-Newton for a sum of squares, SoftAbs for any other energy."""

    def _choose(self, energy: Energy) -> Metric:
        return GaussNewton() if isinstance(energy, LeastSquares) else SoftAbs()

    def learn(self, energy: Energy, point: Point, memory: Memory, controls: Controls) -> Memory:
        return self._choose(energy).learn(energy, point, memory, controls)

    def field(self, energy: Energy, memory: Memory, controls: Controls) -> Field:
        return self._choose(energy).field(energy, memory, controls)
