"""Mends the faults that each kind of detector is known for."""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.operators import Operator
from genrecon.operators.blocks import Blocks
from genrecon.operators.convolution import Convolution
from genrecon.operators.fourier import Fourier
from genrecon.operators.radon import Radon
from genrecon.operators.separable import Walsh
from genrecon.solvers import highlights, hot_pixels, kspace, sinogram
from genrecon.solvers.drift import drift
from genrecon.solvers.highlights import Highlights
from genrecon.solvers.spectrum import Responses
from genrecon.solvers.steps import Steps


class Mended(NamedTuple):
    """The tensors are [rows, m]."""

    target: Tensor
    unused: Tensor  # bool: faulty, and to be left out
    filled: Tensor  # bool: faulty, and filled in from the others
    highlights: Highlights | None = None  # the part of the image that `target` no longer shows


def mended(operator: Operator, known: Responses, target: Tensor, clipped: Tensor) -> Steps[Mended]:
    """`clipped` are the readings that lie at a ceiling, and are not left out."""
    none = torch.zeros_like(clipped)
    match operator:
        case Radon():
            views = sinogram.levelled(target.view(-1, len(operator.degrees), operator.bins).cpu().numpy())
            views = sinogram.without_stripes(views, operator.degrees.cpu().numpy(), operator.centre)
            faulty = torch.tensor(sinogram.faulty_bins(views, operator.centre), device=target.device)
            unused = faulty.expand(views.shape).reshape_as(target)
            return Mended(target.new_tensor(views).view_as(target), unused, none)
        case Fourier():
            spikes = kspace.spikes(operator, target)
            return Mended(target * ~spikes, spikes, none)
        case Convolution():
            lights = hot_pixels.in_patches(clipped.view(-1, *operator.output))
            pictures, hot = yield from hot_pixels.repaired(operator, target.view_as(lights), lights)
            target, hot = pictures.flatten(1), hot.flatten(1)
            if not lights.any():
                return Mended(target, none, hot)
            target, filled, found = yield from highlights.set_aside(operator, target, lights.flatten(1))
            return Mended(target, none, hot | filled, found)
        case Walsh() | Blocks(grid=(1, 1, 1)):
            return Mended(target - drift(operator, known, target), none, none)
    return Mended(target, none, none)
