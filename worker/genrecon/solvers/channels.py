"""Whether an image's three channels show different things, as stains and false colours do.

A colour denoiser takes the channels to share their detail. Where they do not, that can cost 10 dB.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from genrecon.solvers import spectrum
from genrecon.solvers.splitting import Problem, Split
from genrecon.solvers.steps import Steps
from genrecon.solvers.wiener import wiener

# Edges are compared on a grid this much coarser, where noise and aliasing are weak.
SHRINK = 4
# The share of independent channels' chrominance that counts as unrelated. Set14's median is 0.05.
UNRELATED = 0.6
# The Wiener estimate keeps at least this share of the chrominance.
LEAST_KEPT, ITERATIONS = 0.25, 6


def unrelated(
    problem: Problem, known: spectrum.Responses, start: Split, random: torch.Generator
) -> Steps[Tensor]:
    """[rows, 1], bool. `start` is the Wiener estimate."""
    operator = problem.operator
    channels, height, width = operator.shape
    if channels != 3 or min(height, width) < 4 * SHRINK:
        return torch.zeros_like(start.sigma, dtype=torch.bool)
    found = _chrominance(start.image.view(-1, *operator.shape))
    if not (colourful := found.gt(UNRELATED * LEAST_KEPT)).any():
        return colourful
    # Its prior has little chrominance, so it is compared with the estimate of independent channels.
    gain = spectrum.power((1, height, width), spectrum.EXPONENTS[1], found.device).sqrt()
    draw = spectrum.filtered(spectrum.white_draws(operator.shape, random, found.device)[:1], gain)
    target = operator.forward(draw.flatten(1)).expand_as(problem.target)
    usual = yield from wiener(problem._replace(target=target), known, start.sigma, ITERATIONS)
    return colourful & found.gt(UNRELATED * _chrominance(usual.image.view(-1, *operator.shape)))


def _chrominance(images: Tensor) -> Tensor:
    """[rows, 1]: the energy of the edges in an opponent colour, over that in luminance."""
    planes = spectrum.opponent(avg_pool2d(images, SHRINK))
    energy = torch.cat([planes.diff(dim=axis).flatten(2) for axis in (2, 3)], 2).square().mean(2)
    return energy[:, 1:].mean(1, keepdim=True) / (energy[:, :1] + 1e-8)
