"""Lights that a sensor clipped in a blurred picture. Taken as they are, their readings ring all over it.

A rough image of least total variation, in which those readings are only lower bounds, gives their values. Its
part above the ceiling is then set aside, which leaves the solver an image of ordinary contrast.
The constants were tuned on Set14 with lights added.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.operators.convolution import Convolution
from genrecon.schema.base import Shape
from genrecon.solvers.blindness import local_mean
from genrecon.solvers.recover import Recovered
from genrecon.solvers.splitting import normals
from genrecon.solvers.steps import Steps

# With black at 0 and the ceiling at 1: the variation's weight, and the jump whose weight is half of that.
WEIGHT, JUMP = 3e-4, 0.3
# The weight grows by the misfit's variance over this.
USUAL_STEP = 0.15
# Of ADMM: the penalties on the blurred image and on the image, and the over-relaxation.
BLUR_PENALTY, IMAGE_PENALTY, RELAXATION = 0.01, 1e-3, 1.7
ITERATIONS, TRIAL_ITERATIONS = 120, 40
# A patch is unexplained if its misfit is beyond this share of the ceiling, and this many times the usual one.
UNEXPLAINED, UNEVEN = 0.028, 2.5
# Of the ceiling: the error of a pixel whose light all fell on clipped readings.
UNSEEN = 0.3
# A pixel with less of its light on them is left to the solver.
LEAST_LOST = 0.01


class Highlights(NamedTuple):
    """In x's units, and zero for an image that has none."""

    excess: Tensor  # [rows, n]: over the ceiling
    unseen: Tensor  # [rows, n]: the error from what the clipped readings may hide
    ceiling: Tensor  # [rows, 1]

    def restored(self, recovered: Recovered, shape: Shape, bounded: bool) -> Recovered:
        """A light's size and brightness trade off, so the excess is in doubt unless a range cuts it off."""
        variance = recovered.std.square() + self.unseen.square()
        if not bounded:
            variance += local_mean(self.excess.square().view(-1, *shape), 3).flatten(1)
        image, draws = recovered.image + self.excess, recovered.draws + self.excess[:, None]
        return recovered._replace(image=image, draws=draws, std=variance.sqrt())


def set_aside(
    operator: Convolution, target: Tensor, clipped: Tensor
) -> Steps[tuple[Tensor, Tensor, Highlights | None]]:
    """The target without the highlights, the readings that were filled in for that, and the highlights."""
    black = target.amin(1, keepdim=True).clamp(max=0)
    unit = (target.amax(1, keepdim=True) - black).clamp(min=1e-30)
    gain = operator.kernel.sum((1, 2), keepdim=True)
    readings = ((target - black) / unit).float()
    # The ceiling is the scene's own white if an image that stays below it explains the readings all over.
    _, blurred, _ = yield from _rough(operator, gain, readings, clipped, 1, TRIAL_ITERATIONS)
    misfit = local_mean((blurred - readings).square().view(-1, *operator.output), 5).flatten(1)
    clipped = clipped & (misfit.amax(1) > UNEXPLAINED**2 + UNEVEN**2 * misfit.median(1).values)[:, None]
    if not clipped.any():
        return target, clipped, None
    image, blurred, noise = yield from _rough(operator, gain, readings, clipped, math.inf, ITERATIONS)
    lost = (operator.adjoint(clipped.float()).view_as(image) / gain).clamp(0, 1)
    size = unit.float()[:, :, None, None] / gain
    excess, unseen = (size * (image - 1).relu() * (lost > LEAST_LOST)).flatten(1), UNSEEN * size * lost**2
    # Filled in with no noise, a large light would pass for proof that the picture has none.
    grain = noise * normals(blurred[:1], torch.Generator(target.device).manual_seed(0))
    target = target + clipped * unit * ((blurred - 1).relu() + grain) - operator.forward(excess)
    ceiling = (black + unit) / gain.mean() * clipped.any(1, keepdim=True)
    return target, clipped, Highlights(excess, unseen.flatten(1), ceiling)


def _rough(
    operator: Convolution, gain: Tensor, readings: Tensor, clipped: Tensor, top: float, iterations: int
) -> Steps[tuple[Tensor, Tensor, Tensor]]:
    """The image [rows, C, H, W] up to `top`, its readings, and the size [rows, 1] of their misfit.

    ADMM on the operator's periodic grid, whose unread cells are free (Almeida and Figueiredo, 2013).
    """
    grid, transfer = tuple(operator.sources.shape), operator.transfer / gain
    given, exact, bound = (operator.on_grid(each) for each in (readings, ~clipped, clipped))
    read = exact | bound
    trust, count = read / (1 + BLUR_PENALTY), exact.sum((1, 2, 3), keepdim=True)
    impulse = torch.zeros_like(given[:1, :1])
    impulse[..., 0, 0] = 1
    pull = transfer.conj() * (BLUR_PENALTY / IMAGE_PENALTY)
    inverse = 1 / (pull * transfer + torch.fft.rfft2(_parts_adjoint(_parts(impulse)))).real
    # Each split variable is held as what its proximal step is given, and what that gives.
    blur_in = blur_out = given.where(read, readings.mean(1)[:, None, None, None])
    sides = operator.kernel.shape[1:]
    parts_in = parts_out = _parts(blur_in.roll([-(side // 2) for side in sides], (2, 3)))
    for _ in range(iterations):
        spectrum = pull * torch.fft.rfft2(blur_in.lerp(blur_out, 2))
        spectrum = inverse * (spectrum + torch.fft.rfft2(_parts_adjoint(parts_in.lerp(parts_out, 2))))
        image, blurred = (torch.fft.irfft2(each, grid) for each in (spectrum, transfer * spectrum))
        blur_in = blur_in.add(blurred - blur_out, alpha=RELAXATION)
        blur_out = blur_in.lerp(given.maximum(blur_in).where(bound, given), trust)
        misfit = (exact * (blur_out - given)).square().sum((1, 2, 3), keepdim=True) / count
        parts_in = parts_in.add(_parts(image) - parts_out, alpha=RELAXATION)
        weight = (WEIGHT + misfit / USUAL_STEP) / (1 + torch.hypot(*parts_out[:2]) / JUMP)
        kept = (1 - weight / IMAGE_PENALTY / torch.hypot(*parts_in[:2])).relu()
        parts_out = torch.cat([kept * parts_in[:2], parts_in[2:].clamp(0, top)])
        yield None
    down, across = (
        slice((side - 1) // 2, (side - 1) // 2 + length)
        for side, length in zip(sides, operator.shape[1:], strict=True)
    )
    return image[..., down, across], blurred[operator.window].flatten(1), misfit.sqrt().flatten(1)


def _parts(images: Tensor) -> Tensor:
    """[3, ...]: the differences down and across, which are sparse, and the images, which are not negative."""
    return torch.stack([images.roll(-1, 2) - images, images.roll(-1, 3) - images, images])


def _parts_adjoint(parts: Tensor) -> Tensor:
    down, across, images = parts
    return torch.add(images, down.roll(1, 2) - down + across.roll(1, 3) - across)
