"""Estimates, from random latents, of the constants in the CS-SGLD paper's assumptions.

A sample can only miss an extreme: the true ι is no larger, and the true κ, B, M, L and D no smaller.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linprog
from torch import Tensor
from torch.linalg import matrix_norm, svdvals, vector_norm

from genrecon.priors.generator import Generator
from genrecon.schema.arrays import Array

# Latents that go through the generator at once.
CHUNK = 100
# Of the central differences that stand for a Jacobian.
NUDGE = 0.01


class Line(NamedTuple):
    """u ≥ α v − γ."""

    alpha: float
    gamma: float


def supporting_line(v: Array, u: Array) -> Line:
    """The linear program of section 5.1: the line under all points (v, u) with the least mean gap, γ ≥ 0.

    α is left free: a bound at zero would hide that the sample gives the assumption no support.
    """
    constraints = np.stack([v, -np.ones_like(v)], axis=1)
    solution = linprog([-v.mean(), 1], A_ub=constraints, b_ub=u, bounds=[(None, None), (0, None)])
    return Line(*map(float, solution.x))


class Pairs(NamedTuple):
    """Of pairs of latents z and z′, under each of several operators A."""

    squared_distance: Array  # v = ‖z − z′‖², [operator, pair]
    alignment: Array  # u = ⟨∇G(z)ᵀ AᵀA (G(z) − G(z′)), z − z′⟩
    pull: Array  # ‖∇G(z)ᵀ AᵀA (G(z) − G(z′))‖
    stretch: Array  # ‖G(z) − G(z′)‖ / ‖z − z′‖
    size: Array  # ‖G(z)‖


def measure_pairs(generator: Generator, z: Tensor, other: Tensor, matrices: Sequence[Tensor | None]) -> Pairs:
    """A matrix of None is the identity."""
    parts = []
    for here, there in zip(z.split(CHUNK), other.split(CHUNK), strict=True):
        far = generator(there)[0]
        image, pull_back = generator(here)
        change, offset = image - far, here - there
        pulls = torch.stack([pull_back(change if a is None else change @ a.T @ a) for a in matrices])
        distance = vector_norm(offset, dim=1)
        columns = (
            distance.square(),
            (pulls * offset).sum(2),
            vector_norm(pulls, dim=2),
            vector_norm(change, dim=1) / distance,
            vector_norm(image, dim=1),
        )
        parts.append(torch.stack([column.expand(len(matrices), -1) for column in columns]))
    return Pairs(*torch.cat(parts, dim=2).double().cpu().numpy())


class Slopes(NamedTuple):
    """Extremes over the Jacobians J of G at several latents."""

    least: float  # singular value
    greatest: float
    bend: float  # ‖J(z) − J(z′)‖ for ‖z − z′‖ = 1; a ReLU network has no bound as the pair closes
    curvature: float  # ‖2 JᵀAᵀA J‖, which is F's at a solution


def measure_slopes(generator: Generator, z: Tensor, directions: Tensor, matrices: Sequence[Tensor]) -> Slopes:
    nudges = NUDGE * torch.eye(z.shape[1], device=z.device)

    def jacobian(latent: Tensor) -> Tensor:
        rows = [generator(latent + some)[0] - generator(latent - some)[0] for some in nudges.split(CHUNK)]
        return torch.cat(rows).T / (2 * NUDGE)

    seen = []
    for latent, direction in zip(z, directions, strict=True):
        here, there = jacobian(latent), jacobian(latent + direction / vector_norm(direction))
        values = svdvals(here)
        steepest = max(float(matrix_norm(a @ here, 2)) for a in matrices)
        seen.append(
            [float(values[-1]), float(values[0]), float(matrix_norm(here - there, 2)), 2 * steepest**2]
        )
    return Slopes(min(row[0] for row in seen), *np.max(seen, axis=0)[1:].tolist())


def step_bound(smoothness: float, gradient: float, dimension: int, beta: float) -> tuple[float, float]:
    """Lemma 4.3's largest step size for the constants L and D, and Lemma 4.1's radius r at that step size."""
    eta = min(1 / (30 * smoothness * dimension), dimension / (25 * beta * gradient**2))
    return eta, math.sqrt(10 * eta * dimension / beta)
