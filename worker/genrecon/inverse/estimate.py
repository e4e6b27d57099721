"""From what the chains found to the image that is returned, with its uncertainty."""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.inverse.evidence import Evidence
from genrecon.inverse.prior import Prior
from genrecon.schema.result import Refinement


class Estimate(NamedTuple):
    image: Tensor  # [images, n]
    variance: Tensor  # [images, n]
    noise: Tensor  # [images, 1]
    fits: Tensor  # [images, 1], bool


def method(prior: Prior, refine: bool, incoherent: bool) -> Refinement:
    return "none"


def estimate(prior: Prior, evidence: Evidence, how: Refinement) -> Estimate:
    noise = evidence.noise.nan_to_num(0)
    return Estimate(
        evidence.mean, evidence.spread + prior.manifest.model_error, noise, torch.ones_like(noise) > 0
    )
