"""Spikes in k-space, from sparks in the scanner. Each is a wave that fills the image, and would stripe it."""

from itertools import product

import torch
from torch import Tensor

from genrecon.operators.fourier import Fourier
from genrecon.solvers.blindness import local_mean
from genrecon.solvers.spectrum import COARSE

# A spike is this many times the second largest of the samples within this reach of it.
LONE, REACH = 4.5, 3
# It is this many times all that lie within reach of its twin.
ABOVE_TWIN = 3.0
# A region darker than this share of the mean is air, of which a scan has at least the second figure.
DARK, LEAST_AIR = 0.35, 0.1
# A wave is the object's if the air needs this share of it to be dark.
NEEDED = 0.2
# Of the echo: what rounding may leave.
ROUNDING = 1e-4


def spikes(operator: Fourier, target: Tensor) -> Tensor:
    """[rows, m], bool: in every coil.

    A grating that fills the frame is as lone, but has a twin across the echo. Where that is not sampled, air
    in an image with no such pairs rules a grating out, and so do coils, whose maps would widen its peak.
    """
    samples = torch.view_as_complex(target.reshape(len(target), operator.coils, -1, 2))
    (_, height, width), picks = operator.shape, operator.picks
    size = torch.linalg.vector_norm(samples, dim=1).float()
    grid = size.new_full((len(size), height * width), -1).index_copy(1, picks, size)
    largest, second = _two_largest_around(grid.view(-1, height, width))
    read = grid[0].view(height, width) >= 0
    in_line = (read.roll(1, 0) & read.roll(-1, 0)) | (read.roll(1, 1) & read.roll(-1, 1))
    down, across = picks // width, picks % width
    # The image's phase moves the echo about within these.
    central = (down.minimum(height - down) <= COARSE * height) & (
        across.minimum(width - across) <= COARSE * width
    )
    peak, echo = (size * central).max(1, keepdim=True)
    found: Tensor = size > LONE * second[:, picks] + ROUNDING * peak
    found &= in_line.flatten()[picks] & ~central
    if found.any():
        twins = (2 * down[echo] - down) % height * width + (2 * across[echo] - across) % width
        twinned = found & (size < ABOVE_TWIN * largest.maximum(grid).gather(1, twins))
        found &= ~twinned
        if operator.maps is None:
            in_air = _lights_air(operator, samples[:, 0].to(torch.complex64), found)
            found &= read.flatten()[twins] | (in_air & ~twinned.any(1, keepdim=True))
    return found[:, None, :, None].expand(*samples.shape, 2).flatten(1)


def _two_largest_around(grid: Tensor) -> tuple[Tensor, Tensor]:
    largest = second = torch.zeros_like(grid)
    for shift in product(range(-REACH, REACH + 1), repeat=2):
        if any(shift):
            other = grid.roll(shift, (1, 2))
            largest, second = largest.maximum(other), second.maximum(largest.minimum(other))
    return largest.flatten(1), second.flatten(1)


def _lights_air(operator: Fourier, samples: Tensor, suspect: Tensor) -> Tensor:
    """[rows, samples], bool: whether the image has air, which is dark without a `suspect` sample's wave."""
    image = operator.adjoint(torch.view_as_real(samples * ~suspect).flatten(1)).view(-1, *operator.shape)
    light = local_mean(image.norm(dim=1, keepdim=True), 5)
    air = (light < DARK * light.mean((2, 3), keepdim=True)).float()
    shown = torch.view_as_complex(operator.forward((air * image).flatten(1)).view(len(image), -1, 2))
    share = air.mean((2, 3))
    return (share > LEAST_AIR) & (-(shown / samples).real < NEEDED * share)
