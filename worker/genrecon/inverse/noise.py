"""How far the chains may stray from the measurements."""

import torch
from torch import Tensor

# Real images lie further from a chain's image than from their nearest generated one.
SLACK = 1.5
# The log likelihood by which noise must beat a larger model error before it is believed.
EVIDENCE = 4.0


def fitted_variance(squares: Tensor, least: float, noise_shape: Tensor) -> Tensor:
    """[images, rank]: the variance of each coordinate, judged from its squared residual.

    The variance is v + σ² noise_shape with v ≥ `least`. Where the residuals cannot tell noise from model
    error, σ is 0 and v takes the excess; so exact measurements give the same answer however A is scaled.
    """
    ratios = torch.cat([squares.new_zeros(1), torch.logspace(-8, 8, 33, device=squares.device)])
    profiles = 1 + ratios[:, None] * noise_shape
    level = squares @ profiles.reciprocal().T / squares.shape[1]
    floored = level.clamp(min=least)
    misfit = (squares.shape[1] * (level / floored + floored.log()) + profiles.log().sum(1)) / 2
    best = (misfit + EVIDENCE * (ratios > 0)).nan_to_num(torch.inf).argmin(1)
    return floored.gather(1, best[:, None]) * profiles[best]
