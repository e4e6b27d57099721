"""Keeps an image within the range that the networks know.

The solver's units come from the Wiener estimate, which is too smooth to show how bright a spot or a thin
wall is. As those sharpen they leave [-1, 1], where a denoiser's errors can cost over 10 dB.
"""

from typing import NamedTuple

from torch import Tensor

from genrecon.operators import Operator
from genrecon.solvers.phase import Phase

# The networks bear an overshoot up to this, which any photograph has.
KNOWN = 1.25
# A peak that has left the range is still growing, so the span widens by this many times its excess.
HEADROOM = 3.0
# A wider span lowers the level that the networks see. They know little of levels outside these.
LEAST_LEVEL, HIGHEST_LEVEL = 0.02, 0.7
# A photograph's mean absolute deviation.
USUAL_DEVIATION = 0.37


class Span(NamedTuple):
    """The networks see centre ± half as [-1, 1], once the phase is removed."""

    centre: Tensor  # [rows, 1]
    half: Tensor  # [rows, 1]
    phase: Phase

    @classmethod
    def of(cls, operator: Operator, image: Tensor, level: Tensor, turn: int = 0) -> "Span":
        phase = Phase.of(operator, image, turn)
        low, high = phase.removed(image).aminmax(dim=1, keepdim=True)
        below, above = (-KNOWN - low).clamp(min=0), (high - KNOWN).clamp(min=0)
        half = (1 + HEADROOM * (below + above) / 2).minimum((level / LEAST_LEVEL).clamp(min=1))
        return cls((half - 1) * (above - below) / (above + below + 1e-12), half, phase)

    @classmethod
    def of_bulk(cls, image: Tensor, level: Tensor, phase: Phase) -> "Span":
        """That of most pixels, without any highlights."""
        image = phase.removed(image)
        centre = image.mean(1, keepdim=True)
        deviation = (image - centre).abs().mean(1, keepdim=True)
        return cls(centre, (deviation / USUAL_DEVIATION).maximum(level / HIGHEST_LEVEL), phase)

    def inwards(self, images: Tensor) -> Tensor:
        return (self.phase.removed(images) - self.centre) / self.half

    def outwards(self, images: Tensor) -> Tensor:
        return self.phase.restored(self.centre.addcmul(images, self.half))
