"""Whether an operator measures like a random one, which message passing relies on.

Its leverage scores are then nearly equal, in the pixel and the DCT basis. Those of masks, blurs and low-order
patterns are not.
"""

from torch import Tensor

from genrecon.inverse.dct import cosines, transform
from genrecon.schema.base import Shape

# How many times a random subspace's variance the shares may have.
UNEVEN = 2.0
# With fewer rows, the residual says too little about the noise level.
FEWEST = 12


def is_incoherent(rows: Tensor, shape: Shape) -> bool:
    """`rows` is the orthonormal basis B."""
    rank, n = rows.shape
    if not FEWEST <= rank < n:
        return False
    # The constant image is left out: 0/1 patterns measure it in full, which does no harm.
    centred = rows - rows.mean(1, keepdim=True)
    spectral = transform(rows, shape).square().sum(0)[1:]
    coarse = _coarse(rows, shape)
    expected = 2 * rank * (n - rank) / (n * n * (n + 2))
    views = (centred.square().sum(0), spectral, coarse)
    return all(
        float((shares - rank / n).square().mean()) <= UNEVEN * expected * (1 + 3 / len(shares) ** 0.5)
        for shares in views
    )


def _coarse(rows: Tensor, shape: Shape) -> Tensor:
    """The shares of the lowest frequencies, which hold most of an image and so count on their own."""
    planes = (
        cosines(shape[1], rows.device)[:6]
        @ rows.view(len(rows), *shape)
        @ cosines(shape[2], rows.device)[:6].T
    )
    return (planes.sum(1).flatten(1).square().sum(0) / shape[0])[1:]
