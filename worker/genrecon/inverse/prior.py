"""A model made ready on a device."""

import copy
import time
from functools import cached_property

import torch
from torch import Tensor

from genrecon.inverse import deviation
from genrecon.inverse.spectrum import coarse_features
from genrecon.priors.folded import PullBack
from genrecon.priors.folder import Model
from genrecon.priors.generator import Generator, differentiable, is_foldable

BANK = 1024


class Pulsing:
    """A generator that gives a sign of life whenever it runs."""

    def __init__(self, generator: Generator, prior: "Prior") -> None:
        self._generator, self._prior = generator, prior

    def __call__(self, latents: Tensor) -> tuple[Tensor, PullBack]:
        self._prior.beat()
        return self._generator(latents)


class Prior:
    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype) -> None:
        self.model, self.manifest, self.device = model, model.manifest.generated, device
        self.dtype = dtype if is_foldable(model.generator) else torch.float32
        self.pulse = time.monotonic()
        self.exact: Generator = Pulsing(differentiable(model.generator, device), self)
        self.fast = self.exact
        if self.dtype != torch.float32:
            self.fast = Pulsing(differentiable(model.generator, device, dtype), self)
        statistics = model.statistics or deviation.generic(self.manifest.shape, self.manifest.model_error)
        self.statistics = {name: tensor.to(device) for name, tensor in statistics.items()}
        self.features = coarse_features(self.manifest.shape).to(device)
        # The denoiser stays in single precision: half precision rounds by as much as the error it leaves.
        self.denoiser = copy.deepcopy(model.denoiser)
        if self.denoiser is not None:
            self.denoiser.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def beat(self) -> None:
        """A sign of life for other threads, so that long work is not taken for a hang."""
        self.pulse = time.monotonic()

    def decode(self, latents: Tensor) -> Tensor:
        """Flat images in full precision, a few at a time."""
        size = 256 if latents.is_cuda else 32
        while True:
            try:
                return torch.cat([self.exact(some)[0] for some in latents.split(size)])
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                size //= 2

    @cached_property
    def bank(self) -> tuple[Tensor, Tensor]:
        """A fixed set of prior draws and their images, among which chains look for a start."""
        latents = torch.randn(BANK, self.manifest.latent, generator=torch.Generator().manual_seed(0))
        return latents.to(self.device), self.decode(latents.to(self.device))

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """[rows, n] and [rows, 1] -> [rows, n]."""
        assert self.denoiser is not None
        self.beat()
        images = noisy.view(-1, *self.manifest.shape).contiguous(memory_format=torch.channels_last)
        clean: Tensor = self.denoiser(images, sigma[:, 0])
        return clean.flatten(1)
