"""A = U S B, with orthonormal columns in U, positive S and orthonormal rows in B.

In the coordinates t = S⁻¹Uᵀy, every operator reads B x, with independent noise σ/S. The paper's loss and
the Bayesian energy are then both weighted sums of squares of t − B x, however A was scaled or mixed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from genrecon.inverse.basis import Basis, DenseBasis, OperatorBasis
from genrecon.inverse.cancellable import in_child_process
from genrecon.inverse.incoherence import is_incoherent
from genrecon.operators import Operator
from genrecon.operators.separable import Separable
from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError

# A direction that the normalised rows measure this much more weakly than the strongest is taken for a
# dependence among them: single-precision rounding of A or y would swamp it.
WEAKEST = 1e-6
# Up to this ratio of singular values, the quicker route through A Aᵀ is accurate.
WELL_CONDITIONED = 1e3
# Directions up to this much weaker than the strong ones decide whether an operator is like a random one.
WELL_MEASURED = 30.0
# Multiplications, some seconds' worth, past which a factorisation must be able to be cancelled.
LONG = 1e11

# y [images, m] -> (t [images, rank], the squared length of the part of y that no image can explain)
Solver = Callable[[Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True, eq=False)
class Factored:
    """All but the basis stay on the host, in double precision."""

    basis: Basis
    singular: Tensor  # [rank]
    solve: Solver
    white: Tensor  # t of an image that is 1 everywhere
    to_real: Callable[[Array], tuple[Array, float]]
    incoherent: bool
    fingerprint: str
    nbytes: int


def factor(operator: Operator, device: torch.device) -> Factored:
    basis: Basis
    if isinstance(operator, Separable) and operator.orthonormal:
        basis, singular, solve = _separable(operator, device)
        ones = operator.scale * torch.from_numpy(operator.forward(np.ones((1, basis.pixels))))
        nbytes = 40 * len(operator.picks)
    else:
        matrix = torch.from_numpy(operator.matrix())
        left, singular, rows = (
            in_child_process(_decompose, matrix) if _is_long(matrix) else _decompose(matrix)
        )
        basis, solve = DenseBasis(rows.to(device, torch.float32)), partial(_solve_dense, left, singular)
        ones, nbytes = matrix.sum(1)[None], left.nbytes + rows.nbytes // 2
    to_real = operator.without_arrays().to_real
    # A blur has no null space to speak of, but noise leaves only its strongest directions.
    strong = singular > singular.quantile(0.9) / WELL_MEASURED
    incoherent = isinstance(basis, DenseBasis) and is_incoherent(
        basis.rows[strong.to(device)], operator.shape
    )
    white = solve(ones)[0][0]
    return Factored(basis, singular, solve, white, to_real, incoherent, operator.fingerprint(), nbytes)


def _separable(operator: Separable, device: torch.device) -> tuple[Basis, Tensor, Solver]:
    picks, group, repeats = torch.from_numpy(operator.picks).unique(return_inverse=True, return_counts=True)
    gain = operator.scale

    def solve(y: Tensor) -> tuple[Tensor, Tensor]:
        means = y.new_zeros(len(y), len(picks)).index_add_(1, group, y) / repeats
        return means / gain, (y - means[:, group]).square().sum(1)

    distinct = replace(operator, picks=picks.numpy(), distinct=True).to(device)
    return OperatorBasis(distinct, device), gain * repeats.double().sqrt(), solve


def _solve_dense(left: Tensor, singular: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    rotated = y @ left
    outside = (y - rotated @ left.T).square().sum(1) if len(left) > len(singular) else y.new_zeros(len(y))
    return rotated / singular, outside


def _is_long(matrix: Tensor) -> bool:
    """A tall matrix takes two singular value decompositions, and a wide one usually an eigendecomposition."""
    (m, n), least = matrix.shape, min(matrix.shape)
    return m * n * least * (6 if m > n else 1) + 10 * least**3 > LONG


def _decompose(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if len(matrix) <= matrix.shape[1]:
        values, left = torch.linalg.eigh(matrix @ matrix.T)
        if values[0] * WELL_CONDITIONED**2 > values[-1]:
            return left, values.sqrt(), (left / values.sqrt()).T @ matrix
    # The rank is judged on normalised rows, so that a faint row still counts.
    lengths = matrix.norm(dim=1, keepdim=True)
    if not lengths.any():
        raise InputError("sensing: every pattern is all zeros, so nothing was measured")
    _, values, rows = torch.linalg.svd(matrix / lengths.where(lengths > 0, 1), full_matrices=False)
    rows = rows[values > WEAKEST * values[0]]
    # Householder reductions keep faint rows accurate only if the strong ones come first.
    order = lengths[:, 0].argsort(descending=True)
    left, singular, rotation = torch.linalg.svd(matrix[order] @ rows.T, full_matrices=False)
    return left[order.argsort()], singular, rotation @ rows
