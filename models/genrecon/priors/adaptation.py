"""Adapts a copy of a denoiser to the image at hand, by teaching it to denoise crops of an estimate.

The estimate shows the image's own textures and sharpness, which a prior for all images can only hedge on
(Tirer and Giryes, 2019). The blocks' convolutions stay as they are, since the layers between them learn as
much in less time. The constants were tuned on Set14, on scan-like images made from it, and on synthetic
specimens.
"""

import copy
from collections.abc import Callable, Generator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from genrecon.priors.denoiser import DeviceDenoiser, own_denoiser
from genrecon.priors.fused.frozen import with_frozen_blocks
from genrecon.priors.generator import mixed_precision
from genrecon.priors.learning import Capture, adam, descend, place, set_rates
from genrecon.priors.networks import Denoiser, in_any_colour

CROP, BATCH = 64, 4
RATE, WARM_UP = 1e-3, 8
# Of the log of the noise levels, around the solver's.
SPREAD = 0.4
# What it holds, for a network of the bundled size: a step's features, and copies of the weights for each use.
BYTES = 2**28


class Adaptation:
    """`on_work` is told over how many pixels a plain pass would have gone in the time of each step."""

    def __init__(
        self,
        network: Denoiser,
        device: torch.device,
        dtype: torch.dtype,
        seed: int,
        on_work: Callable[[float], None] = lambda pixels: None,
        capture: Capture | None = None,
    ) -> None:
        self._network, self._device, self._dtype = copy.deepcopy(network).requires_grad_(True), device, dtype
        place(self._network, device)
        self._learner = with_frozen_blocks(self._network, dtype)
        graphed = capture is not None and device.type == "cuda"
        self._optimiser = adam(self._network.parameters(), RATE, (0.9, 0.99), graphed)
        self._places, self._noise = np.random.default_rng(seed), torch.Generator(device).manual_seed(seed)
        self._on_work, self._capture = on_work, capture
        self._batch: list[Tensor] = []
        self._replay: Callable[[], object] | None = None

    def learn(self, images: Tensor, level: Tensor, passes: int) -> Generator[None, None, DeviceDenoiser]:
        """Goes on learning from [parts, C, H, W], for about as long as that many passes over them take."""
        pixels = images[:, 0].numel()
        # A step costs about three passes over its crops.
        each = max(1, pixels / (3 * BATCH * CROP**2))
        for step in range(steps := round(passes * each)):
            set_rates([self._optimiser], step, steps, WARM_UP)
            crops = torch.stack([_crop(images, self._places) for _ in range(BATCH)])
            spread, noise = (
                torch.randn(shape, generator=self._noise, device=crops.device)
                for shape in ((BATCH,), crops.shape)
            )
            batch = [crops, noise, level * (SPREAD * spread).exp()]
            if self._batch:
                torch._foreach_copy_(self._batch, batch)
                (self._replay or self._step)()
            else:
                self._batch = batch
                self._step()
                self._replay = self._capture and self._capture(self._step)
            self._on_work(pixels / each)
            yield
        return own_denoiser(self._network, self._device, self._dtype)

    @torch.enable_grad()
    def _step(self) -> None:
        crops, noise, sigma = self._batch
        sigma = sigma.clamp(Denoiser.MIN_SIGMA, Denoiser.MAX_SIGMA)
        noisy = crops + sigma[:, None, None, None] * noise
        with nullcontext() if self._dtype == torch.float32 else mixed_precision(crops.device):
            clean = in_any_colour(self._learner, self._network.enter.in_channels, noisy, sigma)
        loss = ((clean - crops).square().mean((1, 2, 3)) / sigma).mean()
        descend(self._network, (loss + 1e-8).log(), self._optimiser)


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
