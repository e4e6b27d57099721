"""Random crops of pictures of any size, with the augmentations that a prior for natural images needs.

A whole batch is cut and varied at once, on the device that learns from it.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate, pad

from genrecon.training.chance import Chance
from genrecon.training.drawings import drawing
from genrecon.training.specimens import specimens

# Smaller copies of a photograph have sharper edges and no JPEG blocks.
SCALES = (1.0, 0.8, 0.6, 0.45)
DRAWINGS = 1500
# Of the synthetic scenes.
SPECIMEN_SHARE = 0.45


class Crops:
    """Draws batches [count, C, side, side] in [-1, 1] from uint8 pictures [C, H, W].

    `drawn` is the share of crops that come from synthetic scenes. With `augment`, the pictures are also
    rescaled, turned, softened and changed in contrast, which keeps a few of them from being memorised.
    """

    def __init__(
        self,
        pictures: Sequence[Tensor],
        side: int,
        *,
        drawn: float,
        augment: bool,
        seed: int,
        device: torch.device,
    ) -> None:
        self._side, self._drawn, self._augment = side, drawn, augment
        self.channels = max(len(picture) for picture in pictures)
        sized = [_shrunk(picture, scale) for picture in pictures for scale in (SCALES if augment else (1.0,))]
        sources = [picture for picture in sized if min(picture.shape[1:]) >= side]
        self._photographs, random = len(sources), np.random.default_rng(seed)
        sources += [torch.from_numpy(drawing(random)) for _ in range(DRAWINGS if drawn else 0)]
        pixels = torch.cat([each[: self.channels].flatten(1).expand(self.channels, -1).T for each in sources])
        fits = device.type != "cuda" or pixels.nbytes < torch.cuda.mem_get_info(device)[0] // 4
        self._pixels = pixels.to(device) if fits else pixels
        self._sides = torch.tensor([each.shape[1:] for each in sources], device=device)
        self._starts = self._sides.prod(1).cumsum(0) - self._sides.prod(1)

    def __call__(self, count: int, random: torch.Generator) -> Tensor:
        chance, made = Chance(count, random), self._drawn * SPECIMEN_SHARE
        images = self._cut(chance, (self._drawn - made) / (1 - made))
        if self._augment:
            images = _varied(images, chance)
        if few := math.ceil(made * count):
            own = Chance(few, random)
            scenes = specimens(own, self.channels, self._side)
            scenes = _scanned(scenes, own).where(own.happens(0.7), scenes)
            images[:few] = scenes.where(own.happens(made * count / few), images[:few])
        if self._augment:
            # The solver finds black and white only roughly.
            rough = images * chance.uniform(0.75, 1.1) + 0.04 * chance.normal()
            images = rough.where(chance.happens(0.3), images)
        # A task gives each place in the batch its own noise level.
        return images[torch.rand(count, generator=random, device=random.device).argsort()]

    def _cut(self, chance: Chance, drawn: float) -> Tensor:
        synthetic, first = chance.happens(drawn), self._photographs
        choices = torch.where(synthetic, len(self._sides) - first, first)
        source = (synthetic * first + _below(choices, chance)).flatten()
        height, width = self._sides[source].T[:, :, None, None, None]
        top, left = (_below(size - self._side + 1, chance) for size in (height, width))
        place = torch.arange(self._side, device=source.device)
        index = self._starts[source].view_as(top) + (top + place[:, None]) * width + left + place
        crops = self._pixels[index[:, 0].to(self._pixels.device)].to(source.device)
        return crops.permute(0, 3, 1, 2).contiguous() / 127.5 - 1


def _below(bound: Tensor, chance: Chance) -> Tensor:
    return (chance.uniform() * bound).long().minimum(bound - 1)


def _shrunk(picture: Tensor, scale: float) -> Tensor:
    if scale == 1:
        return picture
    small: Tensor = interpolate(picture[None].float(), scale_factor=scale, mode="bicubic", antialias=True)[0]
    return small.round().clamp(0, 255).byte()


def _turned(images: Tensor, chance: Chance) -> Tensor:
    """In any of 8 orientations, or magnified at any angle: most instruments sample more finely than they
    resolve, which a shrunken photograph never does.
    """
    magnified, quarters = chance.happens(0.3), chance.uniform(0, 4)
    angle = quarters.where(magnified, quarters.floor()) * (math.pi / 2)
    size, mirror = chance.uniform(1.1, 2.3).where(magnified, 1), 1 - 2 * chance.happens(0.5)
    cos, sin = angle.cos() / size, angle.sin() / size
    matrix = torch.cat([mirror * cos, -sin, 0 * cos, mirror * sin, cos, 0 * cos], 1).view(-1, 2, 3)
    grid = affine_grid(matrix, list(images.shape), align_corners=False)
    return grid_sample(images, grid, "bicubic", "reflection", align_corners=False).clamp(-1, 1)


def _on_black(images: Tensor, chance: Chance) -> Tensor:
    """Cut to a smooth random outline."""
    field: Tensor = interpolate(0.4 + chance.normal(1, 3), images.shape[2:], mode="bicubic")
    return (images + 1) * (field * chance.uniform(4, 30)).clamp(0, 1) - 1


def _scanned(images: Tensor, chance: Chance) -> Tensor:
    """With a faint grain, and no frequency above an aperture whose edge may be sharp enough to ring."""
    side = images.shape[2]
    grain = chance.log_uniform(0.002, 0.05) * chance.normal(1, side)
    grain = grain * (chance.happens(0.5) | (images > -0.99))
    wide = pad(images + 1 + grain, [side // 8] * 4, mode="replicate")
    down, across = (
        each(wide.shape[2], device=wide.device) for each in (torch.fft.fftfreq, torch.fft.rfftfreq)
    )
    corners = chance.log_uniform(2, 8)
    frequency = (down[:, None].abs() ** corners + across**corners) ** (1 / corners)
    aperture = (-((frequency / chance.uniform(0.18, 0.6)) ** chance.log_uniform(2, 24))).exp()
    soft: Tensor = torch.fft.irfft2(aperture * torch.fft.rfft2(wide), wide.shape[2:])
    return soft[:, :, side // 8 :, side // 8 :][:, :, :side, :side].abs().clamp(max=2) - 1


def _varied(images: Tensor, chance: Chance) -> Tensor:
    images = _turned(images, chance)
    shuffled = images.gather(1, chance.normal(images.shape[1]).argsort(1).expand_as(images))
    images = shuffled.where(chance.happens(0.15), images)
    contrast = (1 - 2 * chance.happens(0.15)) * chance.uniform(1, 1.6).where(chance.happens(0.3), 1)
    images = ((contrast * images).clamp(-1, 1) + 1) * chance.uniform(0.4, 1).where(
        chance.happens(0.15), 1
    ) - 1
    images = _on_black(images, chance).where(chance.happens(0.1), images)
    return _scanned(images, chance).where(chance.happens(0.12), images)
