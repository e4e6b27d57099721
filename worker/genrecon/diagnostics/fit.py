"""Whether an image under a generator uses the pixel range as the generator's own images do.

A wrong gain or `pixel_range` changes no correlation in y, so only the image's black and white can show it.
"""

import numpy as np
import torch
from torch import Tensor

from genrecon.inverse.observed import PixelRange
from genrecon.inverse.pooled import Pooled, Refined
from genrecon.inverse.prior import Prior
from genrecon.schema.arrays import Array

# On [-1, 1], how far black or white may lie from where 99% of the generator's images have it.
SLACK = 0.15
# Shadows begin here. They may not be measured `SLACK` below black, by this many standard errors.
SHADOW, STANDARD_ERRORS = -0.85, 1.7


def fills_range(prior: Prior, pooled: Pooled, refined: Refined, share: Tensor) -> Tensor:
    """[images, 1], bool. The measured coordinates hold `share` times an even share of the model's error."""
    reach, moments = 3 * refined.variance.sqrt(), prior.moments
    dim = (refined.image + reach).amax(1, keepdim=True) < moments.whites[0] - SLACK
    pale = (refined.image - reach).amin(1, keepdim=True) > moments.blacks[2] + SLACK
    return ~dim & ~pale & ~_darker_than_black(pooled, refined, prior.manifest.model_error * share, share)


def _darker_than_black(pooled: Pooled, refined: Refined, model_error: Tensor, share: Tensor) -> Tensor:
    """A bright photograph on [-1, 1] passes for a dark one on [0, 1], but for its shadows."""
    weight = (model_error + refined.noise * pooled.noise_shape).rsqrt()
    projection, shadows = pooled.projection(), pooled.mean < SHADOW
    blackened = pooled.mean.masked_fill(shadows, -1)
    excess = weight * (projection.forward(blackened) - pooled.target)
    seen = weight * projection.forward(shadows.float())
    along, length = (excess * seen).sum(1, keepdim=True), seen.norm(dim=1, keepdim=True)
    # Under coarse patterns, correlated errors inflate the standard error.
    scatter: Tensor = (
        share.sqrt() * excess.norm(dim=1, keepdim=True) / pooled.measured.sum(1, keepdim=True).sqrt()
    )
    return torch.gt(along, length * torch.maximum(SLACK * length, STANDARD_ERRORS * scatter))


def never_negative(images: Array, pixel_range: PixelRange) -> Array:
    """[images], bool: the range is centred on zero, but the images use only its upper half."""
    return np.asarray((pixel_range.centre == 0) & (np.quantile(images, 0.005, axis=1) > -SLACK))
