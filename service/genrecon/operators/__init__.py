"""The operator A of y = A x, for NumPy arrays and torch tensors: one definition for all processes."""

from genrecon.operators.base import Operator
from genrecon.operators.build import array_id, build

__all__ = ["Operator", "array_id", "build"]
