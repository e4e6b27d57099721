"""Brings a problem of any scale onto the denoiser's range [-1, 1], and its images back."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from genrecon.operators import Operator
from genrecon.solvers.splitting import Problem, Split
from genrecon.solvers.start import Start

PixelRange = tuple[float, float] | None

# On [-1, 1], how far below zero a region may be for that to count as ringing.
CLEARLY_NEGATIVE = 0.12


class Units(NamedTuple):
    """x = unit · half · (the denoiser's image − zero). The start's images are in `unit`."""

    unit: Tensor  # [rows, 1], in double precision
    zero: Tensor  # [rows, n]: the image x = 0
    half: Tensor  # [rows, 1]

    @classmethod
    def of(cls, operator: Operator, start: Start, unit: Tensor, filled: PixelRange) -> "Units":
        """Black and white are those of the start, or else those of a range that images are known to fill."""
        image = start.state.image
        low, high = image.aminmax(dim=1, keepdim=True)
        if operator.is_complex:
            low, high = 0 * low, torch.hypot(*image.chunk(2, 1)).amax(1, keepdim=True)
        # An image that comes near zero has its black there, and the estimate's overshoot is no guide.
        low = low.masked_fill((low > -0.35 * high) & (low < 0.5 * high), 0)
        half = ((high - low) / 2).maximum(start.amplitude.sqrt()).maximum(1e-4 * high.abs())
        if filled is not None:
            low, high = ((edge / unit).float() for edge in filled)
            half = (high - low) / 2
        # A complex image turns about its zero, which `Phase` moves to black.
        centre = torch.where(low == 0, half, (low + high) / 2) * (not operator.is_complex)
        return cls(unit, (-centre / half).expand_as(image), half)

    @property
    def size(self) -> Tensor:
        """[rows, 1]: of 1 on the denoiser's range, in x's units."""
        return self.unit * self.half

    def inwards(self, images: Tensor) -> Tensor:
        return (images / self.size + self.zero).float()

    def outwards(self, images: Tensor) -> Tensor:
        return self.size.float() * (images - self.zero)

    def state(self, state: Split) -> Split:
        return Split(state.image / self.half + self.zero, *(part / self.half for part in state[1:]))

    def bounds(self, operator: Operator, pixel_range: PixelRange) -> tuple[Tensor, Tensor] | None:
        edges = None if operator.is_complex else pixel_range
        if operator.support is not None:
            low, high = (torch.where(operator.support, edge, 0.0) for edge in edges or (-math.inf, math.inf))
            return self.inwards(low), self.inwards(high)
        if edges is None:
            return None
        low, high = ((edge / self.size + self.zero[:, :1]).float() for edge in edges)
        return low, high


def above_zero(problem: Problem, image: Tensor, zero: Tensor) -> Problem:
    """Where no region of the image is clearly negative, ADMM's rounds take none to be.

    The result is not clipped.
    """
    operator = problem.operator
    if operator.is_complex:
        return problem
    window = [min(side, 8) for side in operator.shape[1:]]
    darkest = avg_pool2d(image.view(-1, *operator.shape), window).flatten(1).amin(1, keepdim=True)
    low = zero[:, :1].where(darkest > zero[:, :1] - CLEARLY_NEGATIVE, -torch.inf)
    return problem._replace(bounds=(low, torch.full_like(low, torch.inf)))
