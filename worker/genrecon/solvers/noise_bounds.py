"""Bounds on the noise, from where the image has next to nothing: its flat regions, and A's blind directions.

Most compare the energy there with that of a random probe, which passes through A as noise would.
The constants were fitted on Set14 and on synthetic scenes.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.operators import Operator
from genrecon.operators.convolution import Convolution
from genrecon.operators.radon import Radon
from genrecon.solvers import sinogram, spectrum
from genrecon.solvers.blur_noise import stopband_noise
from genrecon.solvers.photons import Light
from genrecon.solvers.splitting import Problem, Split, normals

# The side of a window, and the quantile that counts as flat.
WINDOW, FLATTEST = 16, 0.1
# Of the mean over windows: a probe's energy in a hole.
UNREACHED = 0.2
# An image can be flat in a smaller window than the Wiener estimate's detail can.
SMALL_WINDOW = 8
# By chance, a band's variance may be low by the first factor, and the colour off by the second over √m.
BAND_MARGIN, CHANCE = 1.25, 5.0
# Texture has at least this colour, and this slope if every pixel is measured.
LEAST_COLOUR, LEAST_SLOPE = 2.2, 3.5
# That slope in a scan, whose flattest regions hold aliasing too.
SCANNED_SLOPE = 2.5
# Of an image's variance: the noise that it may take up. Below that, fitting it gains nothing on Set14.
HARMLESS = 0.003
# The squared singular value below which A is blind, and a number of such directions that chance may empty.
BLIND, FEW_BLIND = 1e-4, 8
# A camera's noise is at most this many times what it leaves below the second figure. Exact data leave none.
MOST_COLOURED, STONE_BLIND = 100.0, 1e-7


class Floor(NamedTuple):
    """What is left in the flattest regions: white noise, and texture, which is stronger in some bands."""

    variance: Tensor  # [rows, 1]: of the readings' noise, if there were no texture
    colour: Tensor  # [rows, 1]: the strongest band's over the weakest band's
    slope: Tensor  # [rows, 1]: the same, if the coarse band does not count as the strongest
    reached: Tensor  # [rows, 1]: the share of the image outside holes

    @classmethod
    def of(cls, operator: Operator, detail: Tensor, response: Tensor, lit: Tensor) -> "Floor":
        """From the white parts of the Wiener estimates, of the readings and of a probe of unit scale."""
        bands = []
        for gain in _bands(operator, response):
            found, usual = (
                spectrum.filtered(each.reshape(-1, *operator.shape), gain) for each in (detail, response)
            )
            bands.append(_in_flat_regions(operator, found, usual, lit, WINDOW)[0])
        each_band = torch.cat(bands, 1)
        weakest = each_band.amin(1, keepdim=True) + 1e-30
        colour, slope = (each_band[:, first:].amax(1, keepdim=True) / weakest for first in (0, 1))
        whole, reached = _in_flat_regions(operator, detail, response, lit, WINDOW)
        return cls(whole.minimum(BAND_MARGIN * weakest), colour, slope, reached)

    def denies(self, variance: Tensor) -> Tensor:
        """[rows, 1], bool: whether noise of that variance would have made it higher, or whiter."""
        return variance.gt(BAND_MARGIN * self.variance * (LEAST_COLOUR / self.colour).clamp(max=1))


def _bands(operator: Operator, response: Tensor) -> list[Tensor]:
    """The gains that pass the coarse, the middle and the fine part of the `response`."""
    frequency = spectrum.frequencies(*operator.shape[1:], response.device)
    power = (
        torch.fft.rfft2(response.reshape(-1, *operator.shape)).abs().square().mean(1, keepdim=True) + 1e-30
    )
    usual = (power * frequency).mean((2, 3), keepdim=True) / power.mean((2, 3), keepdim=True) + 1e-6
    coarse = (usual / 2).clamp(max=math.sqrt(operator.m / math.prod(operator.shape)) / 4)
    offsets = frequency / coarse, 4 * (frequency / usual - 0.7), 4 * (frequency / usual - 1.2)
    return [offset.square().neg().exp() for offset in offsets]


class Bounds(NamedTuple):
    """Variances of the readings, [rows, 1] each."""

    least: Tensor
    most: Tensor
    plausible: Tensor  # what may pass for texture, where nearly every pixel is measured


def bounds(problem: Problem, known: spectrum.Responses, floor: Floor, probe: Tensor, poisson: bool) -> Bounds:
    """For a nearly direct operator or coils, and a `probe` of unit scale."""
    operator = problem.operator
    rest = spectrum.flat_fit(operator, problem.target)[1]
    most = floor.variance.minimum(_in_blind_spots(operator, rest, probe, BLIND))
    chance = 1 + CHANCE / math.sqrt(operator.m)
    white = (LEAST_COLOUR - chance * floor.colour) / (LEAST_COLOUR - 1)
    white_above = (LEAST_SLOPE - chance * floor.slope) / (LEAST_SLOPE - 1)
    # Where nearly everything is measured the likelihood is too flat to follow, but no band is aliased.
    finest = (known.gain.view(operator.shape[0], -1)[:, -1].mean() / floor.reached).clamp(max=1)
    least = white.maximum(finest**2 * white_above).clamp(min=0) * most
    if operator.is_complex:
        # Samples of k-space keep their band. A real image is a simulation's, and its grain is no noise.
        least = least.maximum((SCANNED_SLOPE - chance * floor.slope) / (SCANNED_SLOPE - 1) * most)
    if isinstance(operator, Convolution) and not poisson:
        highest = MOST_COLOURED * _in_blind_spots(operator, rest, probe, STONE_BLIND)
        least = least.maximum(stopband_noise(operator, problem.target).minimum(highest))
    # Under photon noise, a dark region says nothing of the rest.
    return Bounds(least, most + torch.inf if poisson else most.maximum(least), finest**3 * most / 2)


def least_in_projections(operator: Operator, target: Tensor, wiener: Split) -> Tensor:
    """[rows, 1]: the variance by which a scan's views contradict each other; 0 under other operators."""
    if not isinstance(operator, Radon):
        return torch.zeros_like(target[:, :1])
    both = torch.stack([target, target - operator.forward(wiener.image + wiener.removed)])
    views, residual = both.view(2, -1, len(operator.degrees), operator.bins).cpu().numpy()
    found = sinogram.least_noise(views, residual, operator.degrees.cpu().numpy(), operator.centre)
    return target.new_tensor(found).view(len(target), -1).mean(1, keepdim=True)


def most_added(problem: Problem, image: Tensor, light: Light, random: torch.Generator) -> Tensor:
    """[rows, 1]: the variance that noise can have added to an `image` that meets the readings."""
    operator, ridge = problem.operator, torch.full_like(image[:, :1], spectrum.RIDGE)
    probe = operator.adjoint(operator.precondition(normals(problem.target, random), ridge))
    fine, usual = (each - each.roll(1, 1) for each in (image, probe))
    flat, _ = _in_flat_regions(operator, fine, usual, light.pixels, SMALL_WINDOW)
    added: Tensor = flat * probe.square().mean(1, keepdim=True)
    return added


def harms(added: Tensor, image: Tensor) -> Tensor:
    """[rows, 1], bool: whether noise that `added` this variance to the image is worth fitting."""
    return added.gt(HARMLESS * image.var(1, correction=0, keepdim=True) + 1e-7)


def _in_flat_regions(
    operator: Operator, detail: Tensor, response: Tensor, lit: Tensor, side: int
) -> tuple[Tensor, Tensor]:
    """The energy in the flattest lit windows of `detail`, over that of the `response`.

    Also gives the share of the windows that the probe reaches, which those in a hole are not among.
    """
    energies = [_window_means(operator, each.square(), side) for each in (detail, response)]
    reached = (energies[1] >= UNREACHED * energies[1].mean(1, keepdim=True)).float()
    share = _window_means(operator, lit.float(), side) * reached
    unfit = share < 0.9 * share.amax(1, keepdim=True)
    found, usual = (
        each.masked_fill(unfit, torch.nan).nanquantile(FLATTEST, dim=1, keepdim=True) for each in energies
    )
    return found / usual.clamp(min=1e-30), reached.mean(1, keepdim=True)


def _window_means(operator: Operator, images: Tensor, side: int) -> Tensor:
    window = [min(each, side) for each in operator.shape[1:]]
    planes = images.reshape(-1, *operator.shape).mean(1, keepdim=True)
    return torch.nn.functional.avg_pool2d(planes, window, [(each + 1) // 2 for each in window]).flatten(1)


def _in_blind_spots(operator: Operator, rest: Tensor, probe: Tensor, blind: float) -> Tensor:
    """The energy of the readings that A can hardly give, over that of the `probe`, with a margin."""
    ridge = torch.full_like(probe[:, :1], blind)
    found, directions = (
        (blind * operator.precondition(each, ridge)).square().sum(1, keepdim=True) for each in (rest, probe)
    )
    directions = directions.clamp(min=1e-6)
    bound: Tensor = 2 * (1 + (FEW_BLIND / directions) ** 3) * found / directions
    return bound
