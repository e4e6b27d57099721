"""Gives a denoiser the Gaussian prior's answer at the lowest frequencies.

A network that learned on small crops errs there by a percent or so. ADMM repeats that error every round,
and where few readings oppose it, it costs up to 2 dB.
"""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from genrecon.solvers import spectrum
from genrecon.solvers.admm import USUAL_AMPLITUDE
from genrecon.solvers.steps import Denoise, Steps, T, through

# In cycles a pixel, fitted on Set14.
CUTOFF = 1 / 18
# The correction is smooth, so it is found on a grid this much coarser.
SHRINK = 4
# The share of the lowest frequencies from which the readings hold them in place.
SEEN = 0.5


def with_coarse_prior(steps: Steps[T], gain: Tensor) -> Steps[T]:
    """The same steps, corrected unless A sees those frequencies anyway. `gain` is `Responses.gain`."""
    return through(steps, _corrected) if gain[:2].mean() < SEEN else steps


def _corrected(asked: Denoise) -> Steps[Tensor]:
    noisy, sigma, correct = asked
    clean: Tensor = yield asked
    if correct:
        return clean
    size = noisy.shape[2:]
    grid = max(2, size[0] // SHRINK), max(2, size[1] // SHRINK)
    given, found = (
        torch.fft.rfft2(spectrum.opponent(interpolate(each, grid, mode="area"))) for each in (noisy, clean)
    )
    power = (
        USUAL_AMPLITUDE
        * SHRINK ** spectrum.EXPONENTS[1]
        * spectrum.power((noisy.shape[1], *grid), spectrum.EXPONENTS[1], noisy.device)
    )
    gain = power / (power + sigma[:, None, None, None] ** 2)
    gain[:, :, 0, 0] = 1
    share = torch.exp(-(spectrum.frequencies(*grid, noisy.device) / (SHRINK * CUTOFF)).square())
    change = spectrum.opponent(torch.fft.irfft2(share * (gain * given - found), grid), inverse=True)
    corrected: Tensor = clean + interpolate(change, size, mode="bilinear")
    return corrected
