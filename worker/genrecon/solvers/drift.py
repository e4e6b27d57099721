"""A lamp or a dark level that drifts while a single-pixel camera shows its patterns.

Under 0/1 patterns the scene moves a reading by a percent or less, so a slight drift swamps it. The drift is
taken as a random walk, whose size has the highest marginal likelihood. The constants were tuned on Set14.
"""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, interpolate

from genrecon.inverse.dct import cosines
from genrecon.operators import Operator
from genrecon.solvers import spectrum

# The scan is cut into at most this many spells, each with at least the second figure of readings.
MOST_SPELLS, SHORTEST = 128, 24
FEWEST_SPELLS = 8
# The log of the likelihood ratio from which a drift is believed, and that which a scene must stay below.
CLEAR, DOUBTFUL = 20.0, 6.0
# Of the median reading: the most that the scene moves a usual one, under patterns that a drift harms.
MOST_CONTRAST = 0.1


def drift(operator: Operator, known: spectrum.Responses, target: Tensor) -> Tensor:
    """[rows, m]; zero unless it is clear, and the scene alone cannot change the readings so slowly."""
    if operator.m < SHORTEST * FEWEST_SPELLS:
        return 0 * target
    middle = target.median(1, keepdim=True).values
    steady = (target - middle).abs().median(1, keepdim=True).values < MOST_CONTRAST * middle.abs()
    if not steady.any():
        return 0 * target
    unit = middle.where(steady, 1)
    rest = spectrum.flat_fit(operator, (target / unit).float())[1]
    walks, evidence = _walks(torch.cat([known.examples[1:], rest]).double())
    return unit * walks[1:] * (steady & (evidence[1:] > CLEAR) & (evidence[0] < DOUBTFUL))


def _walks(readings: Tensor) -> tuple[Tensor, Tensor]:
    """The posterior mean [rows, m] less a constant, and the log likelihood ratio [rows, 1] against none."""
    count = min(MOST_SPELLS, readings.shape[1] // SHORTEST)

    def in_spells(values: Tensor) -> Tensor:
        return adaptive_avg_pool1d(values, count)

    def along(values: Tensor) -> Tensor:
        return interpolate(values[:, None], readings.shape[1], mode="linear")[:, 0]

    # A spell's mean and its variance, with Cauchy's weights, since a few patterns match the scene.
    level = in_spells(readings)
    spread = in_spells((readings - along(level)).square())
    for _ in range(6):
        squares = (readings - along(level)).square()
        weights = 1 / (1 + squares / along(6 * spread + 1e-14))
        level, spread = (in_spells(weights * each) / in_spells(weights) for each in (readings, squares))
    error = (2 * (spread + 1e-14) * count / readings.shape[1]).sqrt()
    # Whitened, and across the constant, which is free.
    waves = cosines(count, readings.device).double()[1:].T / torch.arange(1, count, device=readings.device)
    constant = torch.nn.functional.normalize(1 / error)[:, :, None]
    design = waves / error[:, :, None]
    left, singular, right = torch.linalg.svd(design - constant @ (constant.mT @ design), full_matrices=False)
    shown = (level / error)[:, None] @ left
    sizes = torch.logspace(-1, 6, 29, device=readings.device)
    ratios = sizes[:, None] * (singular / singular[:, :1])[:, None] ** 2
    evidence, best = ((shown**2 * ratios / (1 + ratios) - ratios.log1p()).sum(2) / 2).max(1, keepdim=True)
    ratio = ratios.take_along_dim(best[:, :, None], 1)
    walk = (shown * ratio / (1 + ratio) / singular[:, None]) @ right @ waves.T
    return along(walk[:, 0] - walk[:, 0, :1]), evidence
