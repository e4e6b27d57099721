"""From a description of A to the operator itself: the one recipe for client, API and worker."""

from genrecon.sensing.build import build, matrix_id
from genrecon.sensing.operator import Dense, Operator, Separable

__all__ = ["Dense", "Operator", "Separable", "build", "matrix_id"]
