"""What is learned in one step: a VAE, a GAN or a denoiser."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.nn.utils.parametrizations import spectral_norm

from genrecon.priors.generator import mixed_precision
from genrecon.priors.learning import adam, descend, place
from genrecon.priors.networks import Dcgan, Denoiser, UNet, paper_layers
from genrecon.schema.base import Shape
from genrecon.training.checks import measure_batch_norm
from genrecon.training.loop import Task, muon
from genrecon.training.settings import Settings


class Variational(Task):
    """Kingma and Welling (2014), with a Gaussian likelihood of fixed variance."""

    def __init__(self, settings: Settings, shape: Shape, device: torch.device) -> None:
        super().__init__()
        self.generator = Dcgan(settings.latent, paper_layers(settings.width, shape), shape)
        self.encoder = _critic(shape, settings.critic_width, 2 * settings.latent, lambda layer: layer)
        self.noise = settings.vae_noise
        place(self, device)
        self.optimisers = [adam(self.parameters(), 2e-3, (0.9, 0.99))]

    def step(self, images: Tensor, random: torch.Generator) -> Tensor:
        with mixed_precision(images.device):
            mean, log_variance = self.encoder(images).float().chunk(2, dim=1)
            log_variance = log_variance.clamp(-12, 2)
            latents = mean + (log_variance / 2).exp() * _normal(mean.shape, random)
            decoded: Tensor = self.generator(latents).float()
        misfit = (decoded - images).square().sum() / (2 * self.noise**2)
        divergence: Tensor = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        loss = (misfit + divergence) / images.numel()
        descend(self, loss, *self.optimisers, clip=5.0)
        return loss

    def result(self) -> Dcgan:
        return self.generator


class Adversarial(Task):
    """The non-saturating GAN loss, a spectrally normalised discriminator, and averaged generator weights."""

    def __init__(self, settings: Settings, shape: Shape, device: torch.device) -> None:
        super().__init__()
        self.generator = Dcgan(settings.latent, paper_layers(settings.width, shape), shape)
        for layer in self.generator.modules():
            if isinstance(layer, nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, std=0.02)
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        self.discriminator = _critic(shape, settings.critic_width, 1, spectral_norm)
        self.latent = settings.latent
        # A short run must forget its untrained start, too.
        self.forget = min(1.0, max(0.002, 20 / settings.steps))
        place(self, device)
        self.optimisers = [
            adam(self.generator.parameters(), 2e-4, (0.5, 0.999)),
            adam(self.discriminator.parameters(), 4e-4, (0.5, 0.999)),
        ]

    def step(self, images: Tensor, random: torch.Generator) -> Tensor:
        with mixed_precision(images.device):
            made = self.generator(_normal((len(images), self.latent), random)).float()
            real, fake = self.discriminator(torch.cat([images, made.detach()])).float().chunk(2)
        descend(self.discriminator, softplus(-real).mean() + softplus(fake).mean(), self.optimisers[1])
        with mixed_precision(images.device):
            loss = softplus(-self.discriminator(made).float()).mean()
        descend(self.generator, loss, self.optimisers[0])
        for average, current in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            average.lerp_(current.detach(), self.forget)
        return loss

    def result(self) -> Dcgan:
        measure_batch_norm(self.average, self.latent, next(self.parameters()).device)
        return self.average


class Denoising(Task):
    """Least squares at log-uniform noise levels, weighted as in Karras et al. (2022)."""

    def __init__(self, settings: Settings, shape: Shape, device: torch.device) -> None:
        super().__init__()
        self.denoiser = Denoiser(settings.denoiser_width, shape[0])
        place(self, device)
        rate = 0.048 / max(16, settings.denoiser_width)
        self.optimisers = unet_optimisers(self.denoiser, rate)

    def step(self, images: Tensor, random: torch.Generator) -> Tensor:
        levels = _stratified(len(images), random)
        sigma = Denoiser.MIN_SIGMA * (Denoiser.MAX_SIGMA / Denoiser.MIN_SIGMA) ** levels
        noisy = images + sigma[:, None, None, None] * _normal(images.shape, random)
        with mixed_precision(images.device):
            guess = self.denoiser(noisy, sigma)
        # The output is clipped when it is used, so overshooting a black or a white pixel is no error.
        guess = torch.where((images.abs() >= 1) & (guess * images > 1), images, guess)
        loss: Tensor = ((guess - images).square().mean((1, 2, 3)) * (4 + sigma**-2)).mean()
        descend(self, loss, *self.optimisers, clip=0.3)
        return loss


class PatchDenoising(Task):
    """A denoiser for images of any size, learned on crops at log-normal noise levels.

    The loss is each crop's log squared error, which is PSNR. A colour network also learns grey images, in
    the form that `in_any_colour` gives them; with `grey`, it learns nothing else.
    """

    # The median and the log deviation of the levels: those at which the plug-and-play solver works.
    LEVELS = (0.17, 1.05)
    GREY_SHARE = 0.65

    def __init__(self, denoiser: Denoiser, rate: float, device: torch.device, *, grey: bool = False) -> None:
        super().__init__()
        self.grey_share = 1.0 if grey else self.GREY_SHARE
        self.denoiser = denoiser.requires_grad_(True)
        place(self, device)
        self.optimisers = unet_optimisers(denoiser, rate)
        # On a GPU, most of a step would go on moving features between its many small kernels.
        self._guess = torch.compile(denoiser.forward, dynamic=False, disable=device.type != "cuda")

    def step(self, images: Tensor, random: torch.Generator) -> Tensor:
        (median, deviation), (count, channels) = self.LEVELS, images.shape[:2]
        sigma = median * (deviation * torch.special.ndtri(_stratified(count, random))).exp()
        sigma = sigma.clamp(Denoiser.MIN_SIGMA / 2, Denoiser.MAX_SIGMA)
        grey = torch.rand(count, 1, 1, 1, generator=random, device=images.device) < self.grey_share
        noise = _normal(images.shape, random)
        images, noise = images.mean(1, keepdim=True).where(grey, images), noise[:, :1].where(grey, noise)
        level = torch.where(grey.flatten(), sigma * channels**0.5, sigma)
        with mixed_precision(images.device):
            guess: Tensor = self._guess(images + sigma[:, None, None, None] * noise, level)
        errors = (guess.mean(1, keepdim=True).where(grey, guess) - images).square().mean((1, 2, 3))
        # The floor keeps blank crops, whose error can vanish, from taking all the weight.
        loss: Tensor = (errors + 0.01 * sigma).log().mean()
        descend(self, loss, *self.optimisers, clip=0.5)
        return loss


def unet_optimisers(network: UNet, rate: float, outer: float = 1) -> list[torch.optim.Optimizer]:
    """The inner convolutions learn with Muon (Jordan et al., 2024), which needs several times fewer steps.

    The other weights learn with Adam, at `outer` times the rate.
    """
    inner = (network.blocks, network.down, network.up)
    kernels = [weight for part in inner for weight in part.parameters() if weight.ndim == 4]
    rest = [weight for weight in network.parameters() if all(weight is not each for each in kernels)]
    return [adam(rest, outer * rate, (0.9, 0.99)), muon(kernels, 2 * rate)]


def _stratified(count: int, random: torch.Generator) -> Tensor:
    """One uniform number from each of `count` equal strata, so that a small batch sees all noise levels."""
    offset = torch.rand(1, generator=random, device=random.device)
    return (torch.arange(count, device=random.device) + offset) / count


def _critic(shape: Shape, width: int, outputs: int, wrap: Callable[[nn.Module], nn.Module]) -> nn.Module:
    """Images -> [batch, outputs], by halvings down to at most 4 × 4."""
    channels, rows, columns = shape
    layers = [wrap(nn.Conv2d(channels, width, 3, padding=1)), nn.LeakyReLU(0.1)]
    while max(rows, columns) > 4:
        # One more row or column where there is an odd number, so that none is dropped.
        padding = (1 + rows % 2, 1 + columns % 2)
        layers += [wrap(nn.Conv2d(width, 2 * width, 4, 2, padding)), nn.LeakyReLU(0.1)]
        width, rows, columns = 2 * width, (rows + 1) // 2, (columns + 1) // 2
    return nn.Sequential(*layers, nn.Flatten(), wrap(nn.Linear(width * rows * columns, outputs)))


def _normal(shape: tuple[int, ...], random: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=random, device=random.device)
