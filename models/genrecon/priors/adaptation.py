"""Adapts a copy of a denoiser to the image at hand, by teaching it to denoise crops of an estimate.

The estimate shows the image's own textures and sharpness, which a prior for all images can only hedge on
(Tirer and Giryes, 2019). The constants were tuned on Set14 and on scan-like images made from it.
"""

import copy
import math
from collections.abc import Callable, Generator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from genrecon.priors.denoiser import DeviceDenoiser, own_denoiser
from genrecon.priors.generator import mixed_precision
from genrecon.priors.networks import Denoiser, denoise_grey

CROP, BATCH = 64, 4
RATE, WARM_UP = 5e-4, 8
# Of the log of the noise levels, around the solver's.
SPREAD = 0.4
# What it holds, for a network of the bundled size: weights, gradients, Adam's moments and a step's features.
BYTES = 2**28


class Adaptation:
    def __init__(self, network: Denoiser, device: torch.device, dtype: torch.dtype, seed: int) -> None:
        self._network, self._device, self._dtype = copy.deepcopy(network).requires_grad_(True), device, dtype
        self._network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = torch.optim.Adam(self._network.parameters(), RATE, (0.9, 0.99), fused=True)
        self._places, self._noise = np.random.default_rng(seed), torch.Generator(device).manual_seed(seed)

    def learn(
        self, images: Tensor, level: Tensor, passes: int, on_pass: Callable[[], None]
    ) -> Generator[None, None, DeviceDenoiser]:
        """Goes on learning from [parts, C, H, W], for about as long as that many passes over them take."""
        if images.shape[1] > self._network.enter.in_channels:
            images = images.flatten(0, 1)[:, None]
        # A step has a forward and a backward pass, and the latter costs two.
        each = math.ceil(images[:, 0].numel() / (3 * BATCH * CROP**2))
        for step in range(steps := passes * each):
            share = min((step + 1) / WARM_UP, 1, 2 * (1 - step / steps))
            self._optimiser.param_groups[0]["lr"] = RATE * share
            self._step(torch.stack([_crop(images, self._places) for _ in range(BATCH)]), level)
            if (step + 1) % each == 0:
                on_pass()
            yield
        return own_denoiser(self._network, self._device, self._dtype)

    @torch.enable_grad()
    def _step(self, crops: Tensor, level: Tensor) -> None:
        spread, noise = (
            torch.randn(shape, generator=self._noise, device=crops.device)
            for shape in ((BATCH,), crops.shape)
        )
        sigma = (level * (SPREAD * spread).exp()).clamp(Denoiser.MIN_SIGMA, Denoiser.MAX_SIGMA)
        noisy, grey = (
            crops + sigma[:, None, None, None] * noise,
            crops.shape[1] < self._network.enter.in_channels,
        )
        with nullcontext() if self._dtype == torch.float32 else mixed_precision(crops.device):
            clean = denoise_grey(self._network, noisy, sigma) if grey else self._network(noisy, sigma)
        loss = ((clean - crops).square().mean((1, 2, 3)) / sigma).mean()
        (loss + 1e-8).log().backward()
        self._optimiser.step()
        self._optimiser.zero_grad()


def _crop(images: Tensor, random: np.random.Generator) -> Tensor:
    """In any of 8 orientations. Crops that would stick out are moved in, so that edges are seen as often."""
    side = min(CROP, *images.shape[2:])
    top, left = (
        int(np.clip(random.integers(-(side // 3), size - side + side // 3 + 1), 0, size - side))
        for size in images.shape[2:]
    )
    crop = images[int(random.integers(len(images))), :, top : top + side, left : left + side]
    crop = crop.rot90(int(random.integers(4)), (1, 2))
    return crop.flip(2) if random.integers(2) else crop
