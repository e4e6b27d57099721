"""The variance of residuals, which is the model's error plus the noise. Arrays are [images, width]."""

import torch
from torch import Tensor

# The log likelihood by which noise must beat a larger model error before it is believed.
EVIDENCE = 4.0
EXPECTED_COUNT = 2


def fitted_variance(squares: Tensor, least: float, noise_shape: Tensor, measured: Tensor) -> Tensor:
    """Each coordinate's variance v + σ² noise_shape, with v ≥ `least`, from its squared residual.

    Where the residuals cannot tell noise from model error, σ is 0 and v takes the excess. So exact
    measurements give the same answer however A is scaled or mixed.
    """
    ratios = torch.cat([squares.new_zeros(1), torch.logspace(-6, 6, 25, device=squares.device)])
    profiles = 1 + ratios[:, None] * noise_shape[:, None]
    rank = measured.sum(1, keepdim=True)
    level = (squares[:, None] / profiles).sum(2) / rank
    floored = level.clamp(min=least)
    misfit = (rank * (level / floored + floored.log()) + profiles.log().sum(2)) / 2
    best = (misfit + EVIDENCE * (ratios > 0)).nan_to_num(torch.inf).argmin(1, keepdim=True)
    return floored.gather(1, best) * (1 + ratios[best] * noise_shape)


def variance_beside_noise(squares: Tensor, noise: Tensor, measured: Tensor, expected: Tensor) -> Tensor:
    """[images, 1]: the most likely v, where each coordinate's variance is v plus its known `noise`.

    `expected` counts as a few exact coordinates, so it decides only where noise drowns the real ones.
    """
    level = expected + 1e-12
    for _ in range(3):
        weight = measured * (level / (level + noise)).square()
        seen = (weight * (squares - noise)).sum(1, keepdim=True).clamp(min=0)
        level = (seen + EXPECTED_COUNT * expected) / (weight.sum(1, keepdim=True) + EXPECTED_COUNT) + 1e-12
    return level
