"""The marginal likelihood of the measurements under a Gaussian fit to a generator's images.

It is known before any chain runs. It gives an undeclared noise level, and says whether the operator
explains y better than chance does.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.inverse.observed import Observed
from genrecon.inverse.prior import Prior

# The factors by which an image's variance may differ from the model's.
FAINTEST, STRONGEST = 0.1, 4.0
# The log likelihood by which noise must beat its absence before it is believed, and before it counts as
# known.
BELIEVED, DECISIVE = 4.0, 30.0


class Marginal(NamedTuple):
    """[images, 1] each."""

    noise: Tensor  # the most likely variance of a coordinate whose `noise_shape` is 1
    support: Tensor  # the log likelihood that this noise gains over none
    spread: Tensor  # the variance, in the same units, that the best uniform image leaves
    margin: Tensor  # the log likelihood, less that of a uniform image under white noise
    usual_margin: Tensor  # what the model's own images give
    uniform: Tensor  # bool: a uniform image explains y exactly


def marginal(observed: Observed, prior: Prior) -> Marginal:
    """The coordinates have covariance c (L Lᵀ + diag(rest) + r diag(noise_shape)), with c profiled out."""
    basis, shape, moments = observed.operator.basis, observed.noise_shape.double(), prior.moments
    seen = basis.forward(
        torch.cat([moments.mean, torch.ones_like(moments.mean), moments.loadings, moments.rest])
    )
    mean, ones, loadings, rest = seen.double().split([1, 1, len(moments.loadings), len(moments.rest)])
    rest = rest.square().mean(0) + 1e-3 * prior.manifest.model_error
    ratios = torch.cat(
        [shape.new_zeros(1), torch.logspace(-9, 3, 37, device=shape.device, dtype=shape.dtype)]
    )

    diagonal = rest + ratios[:, None] * shape
    weighted = loadings / diagonal[:, None]
    root = torch.linalg.cholesky(weighted @ loadings.T + torch.eye(len(loadings), device=shape.device))
    log_determinant = diagonal.log().sum(1) + 2 * root.diagonal(dim1=1, dim2=2).log().sum(1)
    centred = observed.target.double() - mean
    explained = torch.linalg.solve_triangular(root, weighted @ centred.T, upper=False).square().sum(1).T
    mahalanobis = centred.square() @ diagonal.reciprocal().T - explained
    contrast = (mahalanobis / basis.rank).clamp(FAINTEST, STRONGEST)
    likelihood = -(mahalanobis / contrast + basis.rank * contrast.log() + log_determinant) / 2
    best = (likelihood - BELIEVED * (ratios > 0)).nan_to_num(-torch.inf).argmax(1, keepdim=True)
    highest = likelihood.gather(1, best)

    def white(targets: Tensor) -> Tensor:
        """The variance that is left by the best uniform image."""
        brightness = (targets / shape) @ ones.T / ((ones / shape) @ ones.T + 1e-30)
        return torch.mean((targets - brightness * ones).square() / shape, 1, keepdim=True)

    def chance(variance: Tensor) -> Tensor:
        return -(basis.rank * (1 + variance.clamp(min=1e-30).log()) + shape.log().sum()) / 2

    left = white(observed.target.double())
    usual = white(mean) + white(loadings).sum() + (rest / shape).mean()
    return Marginal(
        (contrast.gather(1, best) * ratios[best]).float(),
        highest - likelihood[:, :1],
        left.float(),
        highest - chance(left),
        (-(basis.rank + log_determinant[0]) / 2 - chance(usual)).expand_as(highest),
        left < 1e-8 * usual,
    )
