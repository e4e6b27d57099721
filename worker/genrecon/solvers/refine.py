"""From what the chains found to the image that is returned, with its uncertainty."""

import torch
from torch import Tensor

from genrecon.inverse import deviation
from genrecon.inverse.noise import variance_beside_noise
from genrecon.inverse.pooled import Pooled, Refined
from genrecon.inverse.prior import Prior
from genrecon.schema.base import Shape
from genrecon.schema.request import Refinement, Request
from genrecon.solvers.residual import residual_step
from genrecon.solvers.steps import Steps
from genrecon.solvers.vamp import vamp

DRAWS = 4


def method(request: Request, prior: Prior, incoherent: bool) -> Refinement:
    if request.refine != "auto":
        return request.refine
    if prior.model.denoiser is None:
        return "residual"
    return "vamp" if incoherent and request.noise == "gaussian" else "admm"


def refine(prior: Prior, pooled: Pooled, how: str) -> Steps[tuple[Refined, Tensor]]:
    """Also returns how many times an even share of the model's error the measured coordinates hold."""
    expected = deviation.variance(prior.statistics, pooled.mean, prior.manifest.shape)
    white = pooled.normals(3, DRAWS, expected.shape[1])
    drawn = deviation.draw(prior.statistics, expected, white, prior.manifest.shape)
    seen = pooled.projection(DRAWS).forward(drawn.flatten(0, 1)).square().view(len(drawn), -1)
    # The deviation's variance in the measured coordinates. Low frequencies hold far more than their share.
    usual = seen.sum(1, keepdim=True) / (DRAWS * pooled.measured.sum(1, keepdim=True))
    if how == "none":
        refined = _unrefined(pooled, expected, usual, prior.manifest.shape)
    else:
        refined = yield from vamp(prior, pooled) if how == "vamp" else residual_step(prior, pooled, expected)
    return refined, (usual / expected.mean(1, keepdim=True)).clamp(min=1)


def _unrefined(pooled: Pooled, expected: Tensor, usual: Tensor, shape: Shape) -> Refined:
    """The chains' own image. It errs by their spread and by the model's deviation."""
    unknown, declared = pooled.noise.isnan(), pooled.noise.nan_to_num(0) * pooled.noise_shape
    seen = variance_beside_noise(pooled.residual().square(), declared, pooled.measured, usual)
    # An excess is the image's where the noise is known. Else the two cannot be told apart, and share it.
    size = (seen / usual).clamp(min=1)
    size = torch.where(unknown, size.sqrt(), size)
    noise = torch.where(unknown, (seen - size * usual).clamp(min=0), pooled.noise)
    return Refined(pooled.mean, size * expected + deviation.widened(pooled.spread, shape), noise)
