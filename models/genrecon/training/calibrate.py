"""Measures how far real images lie from a generator's range, and in what way."""

import torch
from torch import Tensor, nn

from genrecon.inverse import deviation
from genrecon.inverse.prior import BANK
from genrecon.priors.generator import Generator, differentiable

STEPS = 150
RESTARTS = 2
# The weight of ‖z‖² against the squared pixel error. It keeps the latents where chains can find them.
PRIOR_WEIGHT = 0.05


@torch.no_grad()
def calibrate(generator: nn.Module, latent: int, images: Tensor) -> tuple[float, dict[str, Tensor]]:
    """The manifest's model error and the statistics, from held-out images [N, C, H, W] in [-1, 1]."""
    passes, real = differentiable(generator, images.device), images.flatten(1)
    bank = torch.randn(BANK, latent, generator=torch.Generator().manual_seed(0)).to(images.device)
    pictures = torch.cat([passes(some)[0] for some in bank.split(32)])
    # A GAN's landscape is rugged: one random start would report its sticking, not its range.
    starts = bank[torch.cdist(real, pictures).topk(RESTARTS, largest=False).indices]
    nearest = torch.cat(
        [_nearest(passes, *some) for some in zip(real.split(16), starts.split(16), strict=True)]
    )
    shape = (images.shape[1], images.shape[2], images.shape[3])
    return max(float((real - nearest).square().mean()), 1e-5), deviation.fit(real.cpu(), nearest.cpu(), shape)


def _nearest(generator: Generator, real: Tensor, starts: Tensor) -> Tensor:
    """The closest generated image that RMS-scaled momentum descent finds from [image, restart, d]."""
    wanted, latents = real.repeat_interleave(RESTARTS, 0), starts.flatten(0, 1)
    momentum = torch.zeros_like(latents)
    for step in range(STEPS):
        image, pull_back = generator(latents)
        grad = pull_back(image - wanted) + PRIOR_WEIGHT * latents
        momentum = momentum.lerp(grad / grad.square().mean(1, keepdim=True).sqrt().clamp(min=1e-12), 0.1)
        latents = latents - 0.25 * (1 - step / STEPS) * momentum
    found: Tensor = generator(latents)[0].unflatten(0, (len(real), RESTARTS))
    return found[torch.arange(len(real)), (found - real[:, None]).square().sum(2).argmin(1)]
