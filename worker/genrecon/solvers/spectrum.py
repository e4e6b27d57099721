"""The stationary Gaussian prior with a power-law spectrum, and its fit to the measurements.

The back-projection's periodogram is modelled as the sum of a prior draw's and of white noise's, both passed
through the operator. Whittle's likelihood then gives the prior's amplitude and a first noise level.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.inverse.dct import cosines
from genrecon.operators import Operator
from genrecon.operators.backend import scatter_add
from genrecon.schema.base import Shape
from genrecon.solvers.steps import Steps, rowwise

# The power of natural images falls as frequency to about the middle one of these exponents.
EXPONENTS = (1.8, 2.4, 3.0)
# The power of each opponent colour, against that of luminance.
CHROMINANCE = 0.08
# The Wiener estimate's prior also has a white part, of this size at unit amplitude.
WHITE = 0.25
BANDS_AN_OCTAVE = 3
# Real spectra stray from a power law, so no band counts as more than this many coefficients.
MOST_WEIGHT = 24.0
# A fit whose log likelihood is this near the best is plausible.
DOUBT = 4.0
# Of the back-projection, for an operator of unit norm.
RIDGE = 1e-3
# In cycles a pixel, where the coarse image ends.
COARSE = 1 / 16


def frequencies(height: int, width: int, device: torch.device) -> Tensor:
    down, across = torch.fft.fftfreq(height, device=device), torch.fft.rfftfreq(width, device=device)
    return torch.hypot(down[:, None], across)


def power(shape: Shape, exponent: float, device: torch.device) -> Tensor:
    """The spectrum on rfft2's grid, for luminance and then any opponent colours.

    It is 1 at 1/8 cycle a pixel.
    """
    channels, height, width = shape
    spectrum = (8 * frequencies(height, width, device).clamp(min=0.5 / max(height, width))) ** -exponent
    return torch.stack([spectrum * (CHROMINANCE if channels == 3 and k else 1) for k in range(channels)])


def opponent(images: Tensor, inverse: bool = False) -> Tensor:
    """RGB to luminance and two opponent colours, by an orthonormal matrix.

    Other channels stay as they are.
    """
    if images.shape[1] != 3:
        return images
    rotation = cosines(3, images.device)
    return ((rotation.T if inverse else rotation) @ images.flatten(2)).view_as(images)


def filtered(images: Tensor, gain: Tensor) -> Tensor:
    """[rows, C, H, W] times a gain on the grid of `power`."""
    spectrum = torch.fft.rfft2(opponent(images)) * gain
    return opponent(torch.fft.irfft2(spectrum, images.shape[2:]), inverse=True)


def _uniform(operator: Operator, like: Tensor) -> tuple[Tensor, Tensor]:
    """The readings [1, m] of an image of ones, and their multipliers."""
    ones = operator.forward(like.new_ones(1, math.prod(operator.shape)))
    return ones, operator.precondition(ones, like.new_full((1, 1), RIDGE))


def flat_fit(operator: Operator, target: Tensor) -> tuple[Tensor, Tensor]:
    """The brightness [rows, 1] of the uniform image that fits best, and what it leaves of the target."""
    ones, weights = _uniform(operator, target)
    brightness = (target @ weights.T) / (ones @ weights.T + RIDGE)
    return brightness, target - brightness * ones


def periodogram(operator: Operator, readings: Tensor) -> Tensor:
    """[rows, bands]: the energy of the back-projection in rings of frequency, for each opponent colour."""
    ridge = readings.new_full((len(readings), 1), RIDGE)
    return _rings(operator.adjoint(operator.precondition(readings, ridge)).reshape(-1, *operator.shape))


def _rings(images: Tensor) -> Tensor:
    shape = _, height, width = images.shape[1], images.shape[2], images.shape[3]
    # The taper keeps the edges from leaking into every band.
    down, across = (_taper(side, images.device) for side in (height, width))
    energy = torch.fft.rfft2(opponent(images) * (down[:, None] * across), norm="ortho").abs().square()
    band = band_of(frequencies(height, width, images.device), shape).flatten()
    rings: Tensor = scatter_add(energy.flatten(2).flatten(0, 1), band, _bands(shape)).view(len(images), -1)
    return rings


def _bands(shape: Shape) -> int:
    return int(BANDS_AN_OCTAVE * math.log2(max(*shape[1:], 4) / 3.2)) + 1


def band_of(frequency: Tensor, shape: Shape) -> Tensor:
    """The ring that each frequency belongs to, for images of `shape`."""
    octaves = (frequency * max(shape[1:]) / 2).clamp(min=1).log2()
    return (BANDS_AN_OCTAVE * octaves).long().clamp(max=_bands(shape) - 1)


def _taper(side: int, device: torch.device) -> Tensor:
    place = (torch.arange(side, device=device) + 0.5) / side
    return torch.sin(math.pi / 2 * (8 * torch.minimum(place, 1 - place)).clamp(max=1)).square()


@dataclass(frozen=True, eq=False)
class Responses:
    """An operator's periodograms, which do not depend on y."""

    noise: Tensor  # [bands], of white noise of unit variance
    counts: Tensor  # [bands]: about how many independent readings each holds
    gain: Tensor  # [bands]: the share of each that A sees
    signal: Tensor  # [exponents, bands], of draws from the prior
    examples: Tensor  # [2, m]: the readings of white noise, and of one such draw
    brightness: Tensor  # [1, 1]: the share of a uniform image that A sees; nearly 1 under any 0/1 patterns


def draws_for(shape: Shape) -> int:
    """Small images need several for steady averages."""
    return min(16, max(1, 2**14 // math.prod(shape)))


def white_draws(shape: Shape, random: torch.Generator, device: torch.device) -> Tensor:
    """[draws, C, H, W]. With random phases alone, every frequency has exactly its share."""
    phases = torch.fft.rfft2(torch.randn(draws_for(shape), *shape, generator=random, device=device)).sgn()
    return opponent(torch.fft.irfft2(phases, shape[1:], norm="ortho"), inverse=True)


def responses(operator: Operator, device: torch.device) -> Steps[Responses]:
    random, n = torch.Generator(device).manual_seed(0), math.prod(operator.shape)
    unrelated = torch.randn(draws_for(operator.shape), operator.m, generator=random, device=device)
    noise = periodogram(operator, unrelated).mean(0)
    yield None
    white = white_draws(operator.shape, random, device)
    signal, examples = [], [flat_fit(operator, unrelated[:1])[1][0]]
    for exponent in (0.0, *EXPONENTS):
        draw = filtered(white, power(operator.shape, exponent, device).sqrt()) if exponent else white
        readings = flat_fit(operator, operator.forward(draw.flatten(1)))[1]
        signal.append(periodogram(operator, readings).mean(0))
        examples += [readings[0]] * (exponent == EXPONENTS[1])
        yield None
    gain = (signal[0] / (_rings(white).mean(0) + 1e-9)).clamp(max=1)
    ones, weights = _uniform(operator, gain)
    brightness = (ones @ weights.T / n).clamp(1e-6, 1)
    return Responses(
        noise + 1e-9 * noise.max(),
        signal[0],
        gain,
        torch.stack(signal[1:]),
        torch.stack(examples),
        brightness,
    )


def only_blurs(operator: Operator, known: Responses) -> bool:
    """Whether A has a reading for each pixel, and passes the coarse image whole."""
    if operator.m < math.prod(operator.shape) or operator.multiplexes or operator.reads_spectrum:
        return False
    coarse = int(band_of(torch.tensor(COARSE), operator.shape)) + 1
    return operator.direct and bool(known.gain.view(operator.shape[0], -1)[:, :coarse].mean() > 0.9)


class SpectrumFit(NamedTuple):
    """[rows, 1] each, in the target's units."""

    amplitude: Tensor  # of the prior, with the middle exponent
    least_noise: Tensor  # the lowest variance that fits


@rowwise
def fit(operator: Operator, known: Responses, rest: Tensor, most: Tensor) -> Steps[SpectrumFit]:
    """From what `flat_fit` leaves of the target. The noise's variance is at `most` that, [rows, 1]."""
    observed = periodogram(operator, rest)
    yield None
    weight = known.counts.clamp(max=MOST_WEIGHT)
    observed = observed + 1e-12 * observed.amax(1, keepdim=True) + 1e-30
    ratios = torch.cat([observed.new_zeros(1), torch.logspace(-9, 4, 79, device=observed.device)])
    shapes = known.signal + (ratios[:, None, None] + 1e-10) * known.noise  # [ratio, exponent, band]
    amplitude = torch.einsum("rb,qeb->rqe", observed, weight / shapes) / weight.sum()
    misfit = (weight.sum() * amplitude.log() + shapes.log() @ weight) / 2
    noise = amplitude * ratios[:, None]
    # Noise below what the image shows cannot be seen in the fit, and needs no ratio above zero.
    misfit = misfit + 1e3 * (noise > 1.5 * most[:, :, None])
    plausible = misfit <= misfit.amin((1, 2), keepdim=True) + DOUBT
    least = noise.masked_fill(~plausible, math.inf).amin((1, 2))[:, None]
    best = misfit[:, :, 1].argmin(1, keepdim=True)
    return SpectrumFit(amplitude[:, :, 1].gather(1, best), least)
