"""The networks that a model folder can describe, as plain trainable modules."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Protocol, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from genrecon.schema.base import Shape
from genrecon.schema.manifest import Layer


def centre(size: int, wanted: int) -> slice:
    """The middle `wanted` of `size` positions."""
    return slice((size - wanted) // 2, (size - wanted) // 2 + wanted)


def paper_layers(width: int, shape: Shape) -> tuple[Layer, ...]:
    """The CS-SGLD paper's layout: doublings from 4 × 4 until the image fits, then a 1 × 1 layer."""
    doublings = max(1, (max(shape[1:]) - 1).bit_length() - 2)
    first = Layer(channels=width << doublings, stride=1, padding=0)
    rest = [Layer(channels=width << k) for k in reversed(range(doublings))]
    return (first, *rest, Layer(channels=shape[0], kernel=1, stride=1, padding=0))


class Dcgan(nn.Module):
    """[batch, latent] -> images in [-1, 1]. The state dict has the keys of the PyTorch DCGAN tutorial."""

    def __init__(self, latent: int, layers: Sequence[Layer], shape: Shape) -> None:
        super().__init__()
        modules: list[nn.Module] = []
        for inputs, layer in zip([latent, *(layer.channels for layer in layers)], layers, strict=False):
            modules += [
                nn.ConvTranspose2d(
                    inputs, layer.channels, layer.kernel, layer.stride, layer.padding, bias=layer.bias
                ),
                nn.BatchNorm2d(layer.channels),
                nn.ReLU(),
            ]
        self.main = nn.Sequential(*modules[:-2], nn.Tanh())
        self.latent, self.layers, self.shape = latent, tuple(layers), shape

    def forward(self, latents: Tensor) -> Tensor:
        full: Tensor = self.main(latents[:, :, None, None])
        return full[:, :, centre(full.shape[2], self.shape[1]), centre(full.shape[3], self.shape[2])]


class Block(nn.Module):
    """A residual block whose channels are scaled by the noise level."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.gain = nn.Linear(64, width)
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor, level: Tensor) -> Tensor:
        hidden = self.first(silu(features)).mul_((1 + self.gain(level))[:, :, None, None])
        return cast(Tensor, self.second(silu(hidden, inplace=True)).add_(features))


class Fused(Protocol):
    """A faster `UNet.convolved`, with its own copy of frozen weights."""

    nbytes: int

    def __call__(self, planes: Tensor, level: Tensor) -> Tensor: ...


class UNet(nn.Module):
    """Each level halves the resolution and has `width` times its multiplier in channels."""

    def __init__(
        self, width: int, multipliers: Sequence[int], inputs: int, outputs: int, conditions: int
    ) -> None:
        super().__init__()
        self.width, self.multipliers = width, tuple(multipliers)
        widths = [width * k for k in multipliers]
        steps = list(pairwise(widths))
        self.level = nn.Sequential(nn.Linear(conditions, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU())
        self.enter = nn.Conv2d(inputs, widths[0], 3, padding=1)
        self.blocks = nn.ModuleList(map(Block, widths + widths[::-1]))
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in steps)
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in steps[::-1])
        self.leave = nn.Conv2d(widths[0], outputs, 3, padding=1)
        self.fused: Fused | None = None

    def mapped(self, planes: Tensor, conditions: Tensor) -> Tensor:
        """[batch, inputs, H, W] and [batch, conditions] -> [batch, outputs, H, W], in single precision."""
        (height, width), multiple = planes.shape[2:], 1 << len(self.down)
        if height % multiple or width % multiple:
            planes = pad(planes, (0, -width % multiple, 0, -height % multiple), mode="replicate")
        level = self.level(conditions.to(self.enter.weight.dtype))
        made = (self.fused or self.convolved)(planes, level)[:, :, :height, :width]
        return made.to(torch.float32, memory_format=torch.contiguous_format)

    def convolved(self, planes: Tensor, level: Tensor) -> Tensor:
        planes = planes.to(self.enter.weight.dtype, memory_format=torch.channels_last)
        blocks, skips = iter(self.blocks), []
        features = next(blocks)(self.enter(planes), level)
        for down in self.down:
            skips.append(features)
            features = next(blocks)(down(features), level)
        features = next(blocks)(features, level)
        for up in self.up:
            features = next(blocks)(up(features).add_(skips.pop()), level)
        return cast(Tensor, self.leave(silu(features)))


class Denoiser(UNet):
    """E[x | x + sigma * noise] on [-1, 1], with the preconditioning of Karras et al. (2022)."""

    # The noise levels that it is trained on.
    MIN_SIGMA = 0.01
    MAX_SIGMA = 4.0

    def __init__(self, width: int, channels: int, multipliers: Sequence[int] = (1, 2, 4)) -> None:
        super().__init__(width, multipliers, channels, channels, 1)

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """`noisy` is [batch, C, H, W] and `sigma` [batch]."""
        spread = sigma[:, None, None, None]
        shrink = (spread * spread + 0.25).rsqrt()
        detail = self.mapped(noisy * shrink, sigma.log()[:, None] / 2)
        return (0.5 * spread * shrink * detail).addcmul_(0.25 * shrink * shrink, noisy)


class Corrector(UNet):
    """Estimates what error is left in the solver's image, and how large the rest is.

    `solvers.correction` says what its planes and conditions are.
    """

    IMAGES, CONDITIONS = 3, 10

    def __init__(self, width: int, channels: int, multipliers: Sequence[int]) -> None:
        super().__init__(width, multipliers, self.IMAGES * channels, channels + 1, self.CONDITIONS)

    @classmethod
    def starting_from(cls, denoiser: Denoiser) -> "Corrector":
        """With the features of `denoiser`, and no correction."""
        network = cls(denoiser.width, denoiser.enter.in_channels, denoiser.multipliers)
        own = network.state_dict()
        for name, weight in denoiser.state_dict().items():
            own[name].zero_()[tuple(map(slice, weight.shape))] = 0 if name.startswith("leave") else weight
        return network

    def forward(self, planes: Tensor, conditions: Tensor) -> Tensor:
        return self.mapped(planes, conditions)


def in_any_colour(
    denoise: Callable[[Tensor, Tensor], Tensor], channels: int, noisy: Tensor, sigma: Tensor
) -> Tensor:
    """A denoiser of that many `channels`, on grey or colour images.

    Three equal channels have the luminance noise of a colour image at √3 sigma, and no chrominance.
    """
    if noisy.shape[1] == channels:
        return denoise(noisy, sigma)
    if noisy.shape[1] == 1:
        return denoise(noisy.expand(-1, 3, -1, -1), sigma * 3**0.5).mean(1, keepdim=True)
    return torch.cat([denoise(channel, sigma) for channel in noisy.split(1, dim=1)], dim=1)
