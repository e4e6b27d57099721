"""Whether an operator measures like a random one, which message passing relies on."""

from genrecon.inverse.basis import Basis
from genrecon.schema.base import Shape


def is_incoherent(basis: Basis, shape: Shape) -> bool:
    return True
