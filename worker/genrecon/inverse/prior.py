"""A model made ready on a device."""

import time
import weakref
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.inverse import deviation
from genrecon.inverse.dct import coarse_features
from genrecon.priors.denoiser import DeviceDenoiser, load_denoiser, on_device
from genrecon.priors.folded import PullBack
from genrecon.priors.folder import Model
from genrecon.priors.generator import Generator, differentiable, is_foldable
from genrecon.priors.networks import UNet
from genrecon.schema.manifest import Generated

# Prior draws among which chains look for a start, and the most numbers that their images may hold.
BANK, BANK_NUMBERS = 1024, 2**25
COMPONENTS = 32
STEADY_WHITE = 0.4


class Moments(NamedTuple):
    """A Gaussian fit to the model's images, which are flat."""

    mean: Tensor  # [1, n]
    loadings: Tensor  # [components, n]: the principal components, at their own size
    rest: Tensor  # [draws, n]: of what they leave, with a real image's deviation added
    # The 0.5th, 50th and 99.5th percentiles of the images' darkest and brightest pixels.
    blacks: Tensor
    whites: Tensor

    @property
    def steady_white(self) -> bool:
        """Whether the images' brightest pixels are so alike that a gain can be found from them."""
        return bool(self.whites[1] - self.whites[0] < STEADY_WHITE)


class Pulsing:
    """A generator that gives a sign of life whenever it runs."""

    def __init__(self, generator: Generator, prior: "Prior") -> None:
        self._generator, self._prior = generator, prior

    def __call__(self, latents: Tensor) -> tuple[Tensor, PullBack]:
        self._prior.beat()
        return self._generator(latents)


class Prior:
    """What concerns the generator is made when it is first used, and a model may have none."""

    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype) -> None:
        self.model, self.device, self.pulse = model, device, time.monotonic()
        self.dtype = dtype if model.generator is None or is_foldable(model.generator) else torch.float32
        # A thumbnail's denoiser stays in single precision: half rounds by as much as the error it leaves.
        self._denoiser = load_denoiser(model, device, dtype if model.generator is None else torch.float32)
        self.corrector = None if model.corrector is None else on_device(model.corrector, device, dtype)

    @property
    def nbytes(self) -> int:
        """On the host and on the device, the bank included."""
        bank = min(BANK_NUMBERS, BANK * self.manifest.pixels) if self.model.generator else 0
        networks = self._denoiser and self._denoiser.network, self.corrector
        packed = sum(each.fused.nbytes for each in networks if isinstance(each, UNet) and each.fused)
        return 3 * self.model.nbytes + packed + 4 * bank

    @property
    def denoiser(self) -> DeviceDenoiser:
        assert self._denoiser is not None
        return self._denoiser

    @cached_property
    def manifest(self) -> Generated:
        return self.model.manifest.generated

    @cached_property
    def exact(self) -> Generator:
        return self._generator(torch.float32)

    @cached_property
    def fast(self) -> Generator:
        return self.exact if self.dtype == torch.float32 else self._generator(self.dtype)

    def _generator(self, dtype: torch.dtype) -> Generator:
        assert self.model.generator is not None
        return Pulsing(differentiable(self.model.generator, self.device, dtype), weakref.proxy(self))

    @cached_property
    def statistics(self) -> dict[str, Tensor]:
        measured = self.model.statistics or deviation.generic(self.manifest.shape, self.manifest.model_error)
        return {name: tensor.to(self.device) for name, tensor in measured.items()}

    @cached_property
    def features(self) -> Tensor:
        return coarse_features(self.manifest.shape).to(self.device)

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
        count = max(2 * COMPONENTS, min(BANK, BANK_NUMBERS // self.manifest.pixels))
        latents = torch.randn(count, self.manifest.latent, generator=torch.Generator().manual_seed(0))
        return latents.to(self.device), self.decode(latents.to(self.device))

    @cached_property
    def moments(self) -> Moments:
        images, shape = self.bank[1], self.manifest.shape
        mean, some = images.mean(0, keepdim=True), images[: 2 * COMPONENTS]
        centred = (images - mean)[:384]
        directions = torch.linalg.eigh((centred @ centred.T).double())[1][:, -COMPONENTS:].float()
        loadings = directions.T @ centred
        white = torch.randn(len(some), 1, some.shape[1], generator=torch.Generator().manual_seed(1))
        real = deviation.draw(
            self.statistics, deviation.variance(self.statistics, some, shape), white.to(self.device), shape
        )
        rest = centred[: len(some)] - directions[: len(some)] @ loadings + real[:, 0]
        levels = images.new_tensor([0.005, 0.5, 0.995])
        extremes = (each.quantile(levels) for each in images.aminmax(dim=1))
        return Moments(mean, loadings / len(centred) ** 0.5, rest, *extremes)

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """[rows, n] and [rows, 1] -> [rows, n]."""
        self.beat()
        return self.denoiser(noisy.view(-1, *self.manifest.shape), sigma[:, 0]).flatten(1)
