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
from genrecon.schema.result import Refinement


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
    image, variance, noise = {"none": unrefined, "residual": residual_step, "vamp": vamp}[how](prior, evidence)
    return Estimate(image, variance, noise, fits(evidence, prior.manifest.model_error))


def unrefined(prior: Prior, evidence: Evidence) -> Refined:
    """The chains' own image. It errs by their spread and by the model's deviation."""
    expected = deviation.variance(prior.statistics, evidence.mean, prior.manifest.shape)
    usual, unknown = expected.mean(1, keepdim=True), evidence.noise.isnan()
    declared = evidence.noise.nan_to_num(0) * evidence.noise_shape
    seen = variance_beside_noise(evidence.residual().square(), declared, evidence.measured)
    size = torch.where(unknown, 1.0, (seen / usual).clamp(min=1))
    noise = torch.where(unknown, (seen - usual).clamp(min=0), evidence.noise)
    return Refined(evidence.mean, size * expected + evidence.spread, noise)
