"""From what the chains found to the image that is returned, with its uncertainty."""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.inverse import deviation
from genrecon.inverse.evidence import Evidence, Refined
from genrecon.inverse.fit import fits
from genrecon.inverse.noise import variance_beside_noise
from genrecon.inverse.prior import Prior
from genrecon.inverse.residual import residual_step
from genrecon.inverse.vamp import vamp
from genrecon.schema.base import Shape
from genrecon.schema.result import Refinement

DRAWS = 4


class Estimate(NamedTuple):
    image: Tensor  # [images, n]
    variance: Tensor  # [images, n]
    noise: Tensor  # [images, 1]
    fits: Tensor  # [images, 1], bool


def method(prior: Prior, refine: bool, incoherent: bool) -> Refinement:
    if not refine:
        return "none"
    return "vamp" if incoherent and prior.denoiser is not None else "residual"


def estimate(prior: Prior, evidence: Evidence, how: Refinement) -> Estimate:
    expected = deviation.variance(prior.statistics, evidence.mean, prior.manifest.shape)
    white = evidence.normals(3, DRAWS, expected.shape[1])
    drawn = deviation.draw(prior.statistics, expected, white, prior.manifest.shape)
    seen = evidence.projection(DRAWS).project(drawn.flatten(0, 1)).square().view(len(drawn), -1)
    # The deviation's variance in the measured coordinates. Low frequencies hold far more than their share.
    usual = seen.sum(1, keepdim=True) / (DRAWS * evidence.measured.sum(1, keepdim=True))
    if how == "none":
        refined = _unrefined(evidence, expected, usual, prior.manifest.shape)
    else:
        refined = vamp(prior, evidence) if how == "vamp" else residual_step(prior, evidence, expected)
    share = (usual / expected.mean(1, keepdim=True)).clamp(min=1)
    return Estimate(*refined, fits(evidence, prior.manifest.model_error, share))


def _unrefined(evidence: Evidence, expected: Tensor, usual: Tensor, shape: Shape) -> Refined:
    """The chains' own image. It errs by their spread and by the model's deviation."""
    unknown, declared = evidence.noise.isnan(), evidence.noise.nan_to_num(0) * evidence.noise_shape
    seen = variance_beside_noise(evidence.residual().square(), declared, evidence.measured, usual)
    # An excess is the image's where the noise is known. Else the two cannot be told apart, and share it.
    size = (seen / usual).clamp(min=1)
    size = torch.where(unknown, size.sqrt(), size)
    noise = torch.where(unknown, (seen - size * usual).clamp(min=0), evidence.noise)
    return Refined(evidence.mean, size * expected + deviation.widened(evidence.spread, shape), noise)
