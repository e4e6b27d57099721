"""The noise of a blurred picture, from the frequencies that the blur stops.

A camera's noise is not white: demosaicing and JPEG smooth it, and the errors of the kernel follow the image.
The finest detail then shows next to none of it, so each ring of frequency is judged by itself.
The constants were tuned on Set14 and on synthetic scenes.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from genrecon.operators.backend import scatter_add
from genrecon.operators.convolution import Convolution
from genrecon.solvers import spectrum

# Up to half a cycle a pixel, and around a half turn.
RINGS, SECTORS = 12, 6
# The share of a ring that counts as its blindest part, and the fewest frequencies that may.
BLINDEST, FEWEST = 0.25, 24
# That part shows noise if its squared gain is below the first figure, and it holds the second times what the
# image can give.
STOPPED, CLEAR = 0.02, 1.4
# Standard errors by which a level may be too high.
CHANCE = 1.4
# A level above this share of the picture's variance is a chart's pattern, unless all rings come near it.
STRONG, UNEVEN = 0.02, 9.0


def stopband_noise(operator: Convolution, target: Tensor) -> Tensor:
    """[rows, 1]: the most variance in any ring that the image cannot account for, which may be none."""
    height, width = operator.output[1:]
    if operator.stride > 1 or min(height, width) < max(FEWEST, *operator.kernel.shape[1:]):
        return torch.zeros_like(target[:, :1])
    pictures, device = spectrum.opponent(target.view(-1, *operator.output))[:, 0], target.device
    seen, gain, leakage = _spectra(operator.kernel, pictures)
    down, across = torch.fft.fftfreq(height, device=device), torch.fft.rfftfreq(width, device=device)
    ring = (2 * RINGS * spectrum.frequencies(height, width, device)).round().flatten().long()
    sector = (SECTORS / math.pi * torch.atan2(down[:, None], across)).round().flatten().long() % SECTORS

    def pooled(values: Tensor) -> Tensor:
        cells = scatter_add(values * gain, ring * SECTORS + sector, 2 * RINGS * SECTORS)
        return avg_pool2d(cells.view(len(values), -1, SECTORS), (3, 1), 1)

    # The image's power in each sector of three rings, by least squares. Any noise makes it too high.
    image = pooled(seen) / pooled(gain[None]).clamp(min=1e-20)
    found, levels = [0 * seen[:, 0]], [seen[:, 0] + math.inf]
    for index in range(2, RINGS + 1):
        members = (ring == index).nonzero()[:, 0]
        blind = members[gain[members].argsort()[: max(FEWEST, round(BLINDEST * len(members)))]]
        if len(blind) >= FEWEST and gain[blind].mean() < STOPPED * gain.max():
            # A grating does not move the median, whose standard error is 1.44 / √n.
            level = seen[:, blind].median(1).values / math.log(2) / (1 + CHANCE * 1.44 / len(blind) ** 0.5)
            most = leakage * (image[:, index - 1, sector[blind]] * gain[blind]).mean(1)
            found.append((level - most) * (level > CLEAR * most))
            levels.append(level)
    noise, floor = torch.stack(found).amax(0), torch.stack(levels).amin(0)
    plausible = (STRONG * pictures.var((1, 2), correction=0)).maximum(UNEVEN * floor)
    return (noise * (noise < plausible))[:, None]


def _spectra(kernel: Tensor, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The periodograms [rows, frequencies] under a Hann window, and the squared gain as that blurs it.

    What lies on the window's slopes fills the gain's zeros most. The last result, [rows], is by what factor
    a picture has more detail there than in the middle.
    """
    sides = tuple(pictures.shape[1:])
    down, across = (torch.hann_window(side + 2, False, device=pictures.device)[1:-1] for side in sides)
    window = down[:, None] * across / (down.norm() * across.norm())
    seen = torch.fft.rfft2((pictures - pictures.mean((1, 2), keepdim=True)) * window).abs().square()
    lags = torch.fft.irfft2(torch.fft.rfft2(window).abs().square(), sides)
    gain = torch.fft.irfft2(torch.fft.rfft2(kernel, sides).abs().square().amax(0), sides)
    detail, slopes = (
        torch.hypot(*torch.gradient(each, dim=(-2, -1))).square() for each in (pictures, window)
    )
    on_slopes, inside = ((detail * each).sum((1, 2)) / each.sum() for each in (slopes, window.square()))
    leakage = (on_slopes / (inside + 1e-30)).clamp(min=1)
    return seen.flatten(1), torch.fft.rfft2(gain * lags).real.flatten(), leakage
