"""Whether a deblurred image is softer than the model's images, as it is if the true blur is wider.

This is a score test for the blur's width. It works for a narrow kind of image, such as digits. Photographs
come in every degree of softness, so their denoisers show nothing.
"""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, pad

from genrecon.solvers.splitting import normals
from genrecon.solvers.steps import Pass, Steps

# The denoiser's level, and the cosine between its change and a sharpening from which the image is soft.
LEVEL, ALIGNED = 0.15, 0.3


def too_soft(images: Tensor, mse: Tensor, random: torch.Generator) -> Steps[Tensor]:
    """[rows], bool, for images [rows, C, H, W] on [-1, 1]. Softness within their `mse` [rows] is expected."""
    noise = LEVEL * normals(images, random)
    pair: Tensor = yield Pass(
        torch.cat([images + noise, images - noise]), mse.new_full((2 * len(mse),), LEVEL)
    )
    change = (pair.clamp(-1, 1).unflatten(0, (2, -1)).mean(0) - images).flatten(1)
    wide = pad(images, (1, 1, 1, 1), mode="replicate")
    around = wide[..., 2:, 1:-1] + wide[..., :-2, 1:-1] + wide[..., 1:-1, 2:] + wide[..., 1:-1, :-2]
    sharpening = (4 * images - around).flatten(1)
    return torch.logical_and(cosine_similarity(change, sharpening) > ALIGNED, change.square().mean(1) > mse)
