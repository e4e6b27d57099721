"""Synthetic specimens, as scanners and microscopes see them: folds and membranes inside a layered wall.

Each structure lies between level sets of a Gaussian random field. They are drawn afresh for every batch.
"""

import torch
from torch import Tensor

from genrecon.training.chance import Chance

STRUCTURES, LAYERS, WALL_LAYERS = 3, 3, 4
# The fields are periodic on a grid this much larger than the image.
MARGIN = 32


def specimens(chance: Chance, channels: int, side: int) -> Tensor:
    """[images, channels, side, side] in [-1, 1]."""
    softness, texture = chance.log_uniform(1, 3), _field(chance, side, chance.log_uniform(2, 12))
    image = chance.uniform(0.1, 0.7)
    for _ in range(STRUCTURES):
        field, painted = _field(chance, side, chance.log_uniform(6, 70)), image
        width, threshold = softness * _slope(field), chance.uniform(-1, 2)
        for layer in range(LAYERS):
            # Where the inner layer is what lay there before, the outer ones are a membrane or a vessel.
            shade = image.where(chance.happens(0.3 * layer), chance.uniform(0, 0.9))
            painted = painted + _inside(field - threshold, width) * (shade - painted)
            threshold = threshold + chance.log_uniform(0.15, 2)
        region = (3 * _field(chance, side, chance.log_uniform(40, 120)) + chance.uniform(-2, 4)).sigmoid()
        image = image + chance.uniform(0.15, 1) * region * (painted - image)
    image = image * (chance.log_uniform(0.005, 0.12) * texture).exp()
    image = _walled(chance, image, softness).where(chance.happens(0.6), image)
    image = image * (chance.uniform(0, 0.2) * _field(chance, side, chance.log_uniform(50, 150))).exp()
    return 2 * image.clamp(0, 1) ** (chance.uniform(0, 0.4) * chance.normal(channels)).exp() - 1


def _walled(chance: Chance, image: Tensor, softness: Tensor) -> Tensor:
    """Inside an uneven circle of thin layers, on black."""
    side = image.shape[2]
    place = torch.arange(side, device=image.device) - side / 2
    radius, angle = side * chance.log_uniform(0.2, 1), chance.uniform(0, 2 * torch.pi)
    away = (radius - side * chance.uniform(0, 0.5)).clamp(min=0)
    depth = radius - torch.hypot(place[:, None] - away * angle.cos(), place - away * angle.sin())
    depth = depth + chance.uniform(0, 5) * _field(chance, side, chance.log_uniform(50, 150))
    walled = torch.zeros_like(image)
    for _ in range(WALL_LAYERS):
        uneven = _field(chance, side, chance.log_uniform(8, 60))
        shade = chance.uniform() ** 1.3 * (chance.log_uniform(0.03, 0.4) * uneven.flip(2)).exp()
        walled = walled.lerp(shade, _inside(depth, softness))
        depth = depth - chance.log_uniform(1, 8) * (chance.uniform(0, 0.4) * uneven).exp()
    return walled.lerp(image, _inside(depth, softness))


def _field(chance: Chance, side: int, wavelength: Tensor) -> Tensor:
    """[images, 1, side, side] of unit variance, with a power-law tail of finer detail."""
    grid, device = side + MARGIN, wavelength.device
    down, across = torch.fft.fftfreq(grid, device=device), torch.fft.rfftfreq(grid, device=device)
    frequency = wavelength * torch.hypot(down[:, None], chance.log_uniform(0.65, 1.5) * across)
    gain = frequency / (1 + frequency ** chance.uniform(3.5, 7))
    field: Tensor = torch.fft.irfft2(gain * torch.fft.rfft2(chance.normal(1, grid)), (grid, grid))
    return (field / field.square().mean((2, 3), keepdim=True).sqrt())[:, :, :side, :side]


def _slope(field: Tensor) -> Tensor:
    down, across = torch.gradient(field, dim=(2, 3))
    return torch.hypot(down, across) + 1e-3


def _inside(depth: Tensor, width: Tensor) -> Tensor:
    return (5 * depth / width).sigmoid()
