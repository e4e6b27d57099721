"""Quasi-Newton Langevin dynamics (after Şimşekli, Badeau, Cemgil and Richard, 2016). Biased by O(η).

The preconditioner is the L-BFGS inverse Hessian H of the last `memory` pairs s = Δz, y = Δ∇U. It freezes
during the burn-in, which keeps the chain Markov with no correction term. The noise needs a factor of H.
With the pairs as the rows of S and Y, R the upper triangle of S Yᵀ, D its diagonal and K = R⁻¹ S, the
compact form of Byrd, Nocedal and Schnabel (1994) gives one that is never built:

    H = B Bᵀ,  B = [sqrt(γ) (I − Kᵀ Y), Kᵀ sqrt(D)]
"""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.samplers.parts import langevin, preconditioning
from genrecon.samplers.parts.core import (
    Controls,
    Energy,
    Point,
    Sampler,
    dot,
    norm,
    potential_grad,
    progress,
    select,
)

# Lower than CS-SGLD's: once every direction is as stiff as the stiffest, each has the stiffest's bias.
SAFETY = 0.5
# A pair whose s and y are closer to a right angle than this would give H a huge eigenvalue.
LEAST_COSINE = 0.2


class Lbfgs(NamedTuple):
    """The preconditioner B, [chain, d, d + memory].

    The oldest pair comes first, and unused pairs are zero.
    """

    moves: Tensor  # S, [chain, memory, d]
    changes: Tensor  # Y
    solved: Tensor  # K
    roots: Tensor  # sqrt(D), [chain, memory]
    scale: Tensor  # sqrt(γ), [chain, 1]

    def push(self, move: Tensor) -> Tensor:
        dimension = self.moves.shape[2]
        plain = self.scale * move[:, :dimension]
        weights = self.roots * move[:, dimension:] - preconditioning.Dense(self.changes).push(plain)
        return plain + preconditioning.Dense(self.solved).pull(weights)

    def pull(self, grad: Tensor) -> Tensor:
        weights = preconditioning.Dense(self.solved).push(grad)
        plain = grad - preconditioning.Dense(self.changes).pull(weights)
        return torch.cat([self.scale * plain, self.roots * weights], dim=1)

    def remember(self, move: Tensor, change: Tensor) -> "Lbfgs":
        """The preconditioner with this pair in place of the oldest."""
        length = norm(move)
        moves = torch.cat([self.moves[:, 1:], (move / length)[:, None]], dim=1)
        changes = torch.cat([self.changes[:, 1:], (change / length)[:, None]], dim=1)
        products = moves @ changes.mT
        diagonal = products.diagonal(dim1=1, dim2=2)
        unused = torch.diag_embed((diagonal == 0).to(moves.dtype))
        solved = torch.linalg.solve_triangular(products + unused, moves, upper=True)
        # The usual γ = s·y / y·y, over all pairs: the last one alone points in a random direction.
        gamma = diagonal.sum(1) / changes.square().sum((1, 2))
        return Lbfgs(moves, changes, solved, diagonal.sqrt(), gamma.sqrt()[:, None])


class State(NamedTuple):
    point: Point
    step_size: Tensor
    curvature: Tensor
    lbfgs: Lbfgs


class QuasiNewton(Sampler[State]):
    """The step size has no unit: 1 is a Newton step."""

    def __init__(self, memory: int = 16) -> None:
        self.memory = memory

    def normals(self, dimension: int) -> int:
        return dimension + self.memory

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        chains, dimension = point.position.shape
        plain = preconditioning.probe(preconditioning.Unit(), energy, point, controls, noise[:, :dimension])
        none = noise.new_zeros(chains, self.memory, dimension)
        lbfgs = Lbfgs(none, none, none, none[:, :, 0], preconditioning.stiffness(plain, controls).rsqrt())
        found = preconditioning.probe(lbfgs, energy, point, controls, noise)
        return State(point, self._step_size(point, found, controls), found, lbfgs)

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        old = state.point
        step_size = self._step_size(old, state.curvature, controls)
        point, found, moved = langevin.step(
            state.lbfgs, energy, old, step_size * controls.decay, state.curvature, controls, noise
        )
        move = point.position - old.position
        change = potential_grad(point, controls) - potential_grad(old, controls)
        convex = dot(move, change) > LEAST_COSINE * norm(move) * norm(change)
        learning = convex & (progress(controls) < preconditioning.FROZEN_AT)
        lbfgs = select(learning, state.lbfgs.remember(move, change), state.lbfgs)
        return State(point, step_size, found, lbfgs), moved

    def _step_size(self, point: Point, found: Tensor, controls: Controls) -> Tensor:
        # Only d of the preconditioner's d + memory directions move the chain, which dilutes the curvature
        # seen in it.
        dimension = point.position.shape[1]
        return langevin.step_size(found, SAFETY * (dimension / self.normals(dimension)) ** 0.5, controls)
