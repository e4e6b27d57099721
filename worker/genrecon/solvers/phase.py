"""Shows the networks a complex image without its smooth phase.

That leaves a real part like a photograph, and next to no imaginary part. So the denoiser finds each edge
once, and samples of k-space also tell of the opposite frequencies, as in partial Fourier imaging.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.operators import Operator
from genrecon.solvers import spectrum

# In pixels: the Gaussians that smooth the phase, which the rounds take in turn. Narrow ones follow a rough
# phase, and wide ones do not take aliasing for it. Tuned on scan-like images made from Set14.
WIDTHS = (2.5, 1.0, 6.0)


class Phase(NamedTuple):
    """Images are [rows, n]. A complex one has its zero at 0 and a magnitude of up to about 2."""

    phasors: Tensor | None  # [rows, pixels]; None leaves a real image as it is

    @classmethod
    def of(cls, operator: Operator, image: Tensor, turn: int) -> "Phase":
        if not operator.is_complex:
            return cls(None)
        frequency = spectrum.frequencies(*operator.shape[1:], image.device)
        gain = (-2 * (math.pi * WIDTHS[turn % len(WIDTHS)] * frequency).square()).exp()
        smooth = spectrum.filtered(image.reshape(-1, *operator.shape), gain).flatten(2)
        return cls(torch.complex(smooth[:, 0] + 1e-9, smooth[:, 1]).sgn())

    def removed(self, images: Tensor, black: float = -1.0) -> Tensor:
        """The real part's zero goes to `black`, which is 0 for a difference of images."""
        if self.phasors is None:
            return images
        turned = torch.complex(*images.chunk(2, 1)) * self.phasors.conj()
        return torch.cat([turned.real + black, turned.imag], 1)

    def restored(self, images: Tensor, black: float = -1.0) -> Tensor:
        if self.phasors is None:
            return images
        along, across = images.chunk(2, 1)
        turned = torch.complex(along - black, across) * self.phasors
        return torch.cat([turned.real, turned.imag], 1)
