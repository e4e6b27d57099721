"""Where chains begin."""

import math

import numpy as np
import torch
from scipy.special import gammainc, gammaincinv
from torch import Tensor

from genrecon.inverse.basis import Basis
from genrecon.inverse.energy import Data
from genrecon.inverse.prior import Prior

# How far, in the prior's standard deviations, a screened start is moved, so that seeds differ from step one.
JITTER = 0.1


def gaussian_in_ball(normal: Tensor, scale: Tensor | float, radius: float | None) -> Tensor:
    """Turns standard normal rows into draws of N(0, scale² I) truncated to the ball."""
    if radius is None:
        return normal * scale
    length: Tensor = normal.norm(dim=1, keepdim=True)
    spread = torch.as_tensor(scale).double().clamp(min=1e-30).cpu().numpy()
    half = normal.shape[1] / 2
    quantile = gammainc(half, length.double().cpu().numpy() ** 2 / 2)
    inside = gammainc(half, (radius / spread) ** 2 / 2)
    # In a ball so small that its mass underflows, the density is flat.
    wanted = np.where(
        inside > 1e-250,
        spread * np.sqrt(2 * gammaincinv(half, quantile * inside)),
        radius * quantile ** (0.5 / half),
    )
    return normal / length * torch.from_numpy(np.minimum(wanted, radius * (1 - 1e-6))).to(normal)


def screened(prior: Prior, basis: Basis, data: Data, chains: slice, normal: Tensor) -> Tensor:
    """Each image's chains start beside the prior draws that explain its measurements best.

    `data` has one row an image, and `normal` one for each of the chains `chains` of each image.
    """
    latents, images = prior.bank
    seen = basis.forward(images)
    energy = data.weight @ seen.square().T - 2 * (data.weight * data.target) @ seen.T
    places = torch.arange(chains.start, chains.stop, device=normal.device) % len(latents)
    best = energy.topk(min(chains.stop, len(latents)), largest=False).indices[:, places]
    return math.sqrt(1 - JITTER**2) * latents[best.flatten()] + JITTER * normal
