"""Hot and dead pixels of a blurred picture. They are sharper than the blur allows, and would ring widely."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from genrecon.operators import Operator
from genrecon.operators.conjugate_gradients import conjugate_gradients
from genrecon.solvers import faults
from genrecon.solvers.steps import Steps

# The squared gain below which the blur counts as passing nothing.
RIDGE = 3e-3
# The least share of the contrast around a faulty pixel that is unexplained. A point of light leaves less.
UNEXPLAINED = 0.15
# Below this share of the most that is unexplained in a window of this side, the rest may be its ringing.
RINGING, RINGING_SIDE = 0.4, 31
# Of the brightest pixel: what rounding to 8 bits may leave in a picture that is mostly flat.
ROUNDING = 0.003
ITERATIONS = 10


def repaired(operator: Operator, pictures: Tensor) -> Steps[tuple[Tensor, Tensor]]:
    """The pictures [images, C, H, W] with those pixels filled in from the others, and which they are.

    Leaving them out instead would cost the solver its exact steps.
    """
    size = pictures.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
    scaled = ((pictures - pictures.mean((2, 3), keepdim=True)) / size).float()

    def unexplained(flat: Tensor) -> Tensor:
        rest: Tensor = RIDGE * operator.precondition(flat, flat.new_full((len(flat), 1), RIDGE))
        return rest

    rest = unexplained(scaled.flatten(1))
    faulty = _faulty(scaled, rest)
    if not faulty.any():
        return pictures, faulty
    free = faulty.flatten(1)
    excess, _ = yield from conjugate_gradients(
        lambda flat: free * unexplained(flat), [torch.clone] * ITERATIONS, free * rest, None
    )
    return pictures - size * excess.view_as(pictures), faulty


def _faulty(pictures: Tensor, rest: Tensor) -> Tensor:
    found, rest = faults.standing_out(rest).view_as(pictures), rest.view_as(pictures).abs()
    if not found.any():
        return found
    contrast = _highest(pictures, 5) + _highest(-pictures, 5)
    found &= (rest > UNEXPLAINED * contrast + ROUNDING) & (rest > RINGING * _highest(rest, RINGING_SIDE))
    return torch.logical_and(found, rest == _highest(rest, 3))


def _highest(pictures: Tensor, side: int) -> Tensor:
    """In the window around each pixel."""
    for window in ((side, 1), (1, side)):
        pictures = max_pool2d(pictures, window, 1, [each // 2 for each in window])
    return pictures
