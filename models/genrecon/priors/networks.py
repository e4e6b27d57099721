"""The networks that a model folder can describe, as plain trainable modules."""

from collections.abc import Sequence
from typing import cast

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
        hidden = self.first(silu(features)) * (1 + self.gain(level))[:, :, None, None]
        return cast(Tensor, features + self.second(silu(hidden)))


class Denoiser(nn.Module):
    """E[x | x + sigma * noise] on [-1, 1]: a three-level U-Net, scaled as in Karras et al. (2022)."""

    # The noise levels that it is trained on.
    MIN_SIGMA = 0.01
    MAX_SIGMA = 4.0

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.level = nn.Sequential(nn.Linear(1, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU())
        self.enter = nn.Conv2d(channels, width, 3, padding=1)
        self.blocks = nn.ModuleList(Block(width * k) for k in (1, 2, 4, 4, 2, 1))
        self.down = nn.ModuleList(nn.Conv2d(width * k, 2 * width * k, 2, 2) for k in (1, 2))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width * k, width * k, 2, 2) for k in (2, 1))
        self.leave = nn.Conv2d(width, channels, 3, padding=1)

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """`noisy` is [batch, C, H, W] and `sigma` [batch]."""
        height, width = noisy.shape[2:]
        spread = sigma[:, None, None, None]
        shrink = (spread * spread + 0.25).rsqrt()
        scaled = noisy * shrink
        if height % 4 or width % 4:
            scaled = pad(scaled, (0, -width % 4, 0, -height % 4), mode="replicate")
        dtype = self.enter.weight.dtype
        level = self.level((sigma.log()[:, None] / 2).to(dtype))
        top = self.blocks[0](self.enter(scaled.to(dtype)), level)
        middle = self.blocks[1](self.down[0](top), level)
        bottom = self.blocks[3](self.blocks[2](self.down[1](middle), level), level)
        middle = self.blocks[4](self.up[0](bottom) + middle, level)
        top = self.blocks[5](self.up[1](middle) + top, level)
        detail: Tensor = self.leave(silu(top))[:, :, :height, :width]
        return 0.25 * shrink * shrink * noisy + 0.5 * spread * shrink * detail.float()
