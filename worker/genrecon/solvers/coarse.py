"""Gives a denoiser the Gaussian prior's answer at the lowest frequencies.

A network that learned on small crops errs there by a percent or so. ADMM repeats that error every round,
and where few readings oppose it, it costs up to 2 dB.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from genrecon.operators import Operator
from genrecon.schema.base import Shape
from genrecon.solvers import spectrum
from genrecon.solvers.admm import USUAL_AMPLITUDE
from genrecon.solvers.steps import Pass, Steps, T, through

# In cycles a pixel, fitted on Set14.
CUTOFF = 1 / 18
# The correction is smooth, so it is found on a grid this much coarser.
SHRINK = 4
# The share of the lowest frequencies from which the readings hold them in place.
SEEN = 0.5
# They last as long as their operator, whose CUDA graphs read them.
_SPECTRA = WeakKeyDictionary[spectrum.Responses, tuple[Tensor, Tensor]]()


def with_coarse_prior(steps: Steps[T], operator: Operator, known: spectrum.Responses) -> Steps[T]:
    """The same steps, corrected unless A sees those frequencies anyway, or misses some altogether."""
    if operator.has_spectral_gaps or known.gain[:2].mean() >= SEEN:
        return steps
    return through(steps, _Corrected(known))


class _Corrected(NamedTuple):
    known: spectrum.Responses

    def __call__(self, asked: Pass) -> Steps[Tensor]:
        noisy, sigma, network = asked
        clean: Tensor = yield asked
        if network == "corrector":
            return clean
        _, channels, height, width = noisy.shape
        grid = max(2, height // SHRINK), max(2, width // SHRINK)
        if self.known not in _SPECTRA:
            _SPECTRA[self.known] = _spectra((3, *grid), noisy.device)
        power, share = _SPECTRA[self.known]
        both = interpolate(torch.cat([noisy, clean]), grid, mode="area")
        given, found = torch.fft.rfft2(spectrum.opponent(both)).chunk(2)
        wanted = given / (1 + sigma.square()[:, None, None, None] / power[:channels])
        change = spectrum.opponent(torch.fft.irfft2(share * (wanted - found), grid), inverse=True)
        corrected: Tensor = interpolate(change, (height, width), mode="bilinear").add_(clean)
        return corrected


def _spectra(shape: Shape, device: torch.device) -> tuple[Tensor, Tensor]:
    """On the coarse grid: the prior's power, which leaves the mean free, and the correction's share."""
    exponent = spectrum.EXPONENTS[1]
    power = USUAL_AMPLITUDE * SHRINK**exponent * spectrum.power(shape, exponent, device)
    power[:, 0, 0] = torch.inf
    return power, torch.exp(-(spectrum.frequencies(*shape[1:], device) / (SHRINK * CUTOFF)).square())
