"""An uploaded sparse matrix, by which any geometry can come from another toolbox."""

from dataclasses import dataclass
from typing import Any

from genrecon.operators.backend import Batch
from genrecon.operators.base import Operator, power_of_two
from genrecon.schema.base import Shape


@dataclass(frozen=True, eq=False)
class Sparse(Operator):
    entries: Batch  # CSR, [m, n]
    transpose: Batch  # CSR too, since products with CSC are slow
    row_norms: Batch  # squared

    @classmethod
    def of(cls, shape: Shape, matrix: Any) -> "Sparse":
        entries = matrix.tocsr().astype(float)
        norms = entries.power(2).sum(1)
        scale = power_of_two(norms.mean() ** 0.5)
        return cls(shape, entries / scale, entries.T.tocsr() / scale, norms / scale**2, scale=scale)

    @property
    def m(self) -> int:
        return len(self.row_norms)

    @property
    def iterations(self) -> int:
        return 4

    def forward(self, x: Batch) -> Batch:
        return (self.entries @ x.T).T

    def adjoint(self, y: Batch) -> Batch:
        return (self.transpose @ y.T).T

    def precondition(self, residual: Batch, ridge: Batch) -> Batch:
        return residual / (self.row_norms + ridge)
