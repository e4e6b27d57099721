"""Hot and dead pixels of a blurred picture. They are sharper than the blur allows, and would ring widely."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from genrecon.operators import Operator
from genrecon.operators.conjugate_gradients import conjugate_gradients
from genrecon.solvers import faults
from genrecon.solvers.blindness import local_mean
from genrecon.solvers.steps import Steps

# The squared gain below which the blur counts as passing nothing.
RIDGE = 3e-3
# A pixel's excess is what no scene explains of it, over what none explains of an impulse, or else over this.
LEAST_SHARE = 0.08
# Of the contrast around it: the least excess of a faulty pixel. A point of light has less.
LEAST_EXCESS = 0.3
# Below this share of the largest excess in a window of this side, an excess may be its ringing.
RINGING, RINGING_SIDE = 0.4, 31
# Of the brightest pixel: what rounding to 8 bits may leave in a picture that is mostly flat.
ROUNDING = 0.005
# Of a window of 3 × 3: more clipped pixels than this are a light.
PATCH = 0.3
ITERATIONS = 10


def in_patches(clipped: Tensor) -> Tensor:
    """[images, C, H, W], bool: the clipped pixels that are part of a light, and no lone hot ones."""
    if not clipped.any():
        return clipped
    return clipped & (_highest(local_mean(clipped.float(), 3), 3) > PATCH)


def repaired(operator: Operator, pictures: Tensor, lights: Tensor) -> Steps[tuple[Tensor, Tensor]]:
    """The pictures [images, C, H, W] with those pixels filled in from the others, and which they are.

    Leaving them out instead would cost the solver its exact steps.
    """
    size = pictures.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
    scaled = ((pictures - pictures.mean((2, 3), keepdim=True)) / size).float()

    def unexplained(flat: Tensor) -> Tensor:
        rest: Tensor = RIDGE * operator.precondition(flat, flat.new_full((len(flat), 1), RIDGE))
        return rest

    rest = unexplained(scaled.flatten(1))
    impulse = torch.zeros_like(scaled[:1])
    impulse[..., impulse.shape[2] // 2, impulse.shape[3] // 2] = 1
    share = unexplained(impulse.flatten(1)).amax().clamp(min=LEAST_SHARE)
    faulty = _faulty(scaled, rest.view_as(scaled).abs() / share)
    if lights.any():
        faulty &= _highest(lights.float(), 5) == 0  # The rim of a clipped light is as sharp.
    if not faulty.any():
        return pictures, faulty
    free = faulty.flatten(1)
    excess, _ = yield from conjugate_gradients(
        lambda flat: free * unexplained(flat), [torch.clone] * ITERATIONS, free * rest, None
    )
    return pictures - size * excess.view_as(pictures), faulty


def _faulty(pictures: Tensor, excess: Tensor) -> Tensor:
    # Ringing runs along the blur, so a pixel need only stand out of its row or of its column.
    in_row, in_column = (faults.standing_out(each.flatten(1)).view_as(each) for each in (excess, excess.mT))
    found = in_row | in_column.mT
    if found.any():
        contrast = _highest(pictures, 5) + _highest(-pictures, 5)
        found &= excess > LEAST_EXCESS * contrast + ROUNDING
        found &= (excess == _highest(excess, 3)) & (excess > RINGING * _highest(excess, RINGING_SIDE))
    return found


def _highest(pictures: Tensor, side: int) -> Tensor:
    """In the window around each pixel."""
    for window in ((side, 1), (1, side)):
        pictures = max_pool2d(pictures, window, 1, [each // 2 for each in window])
    return pictures
