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
        from scipy.sparse import csr_array

        entries = csr_array(matrix, dtype=float)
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
        return _times(self.entries, x)

    def adjoint(self, y: Batch) -> Batch:
        return _times(self.transpose, y)

    def precondition(self, residual: Batch, ridge: Batch) -> Batch:
        return residual / (self.row_norms + ridge)


def _times(matrix: Batch, rows: Batch) -> Batch:
    # The product with a vector is twice as fast as that with a matrix of one column.
    return (matrix @ rows[0])[None] if len(rows) == 1 else (matrix @ rows.T).T
