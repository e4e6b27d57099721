"""Random crops of pictures of any size, with the augmentations that a prior for natural images needs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from genrecon.training.drawings import drawing

# Smaller copies of a photograph have sharper edges and no JPEG blocks.
SCALES = (1.0, 0.8, 0.6, 0.45)
DRAWINGS = 1500


class Crops:
    """Draws batches [count, C, side, side] in [-1, 1] from uint8 pictures [C, H, W].

    `drawn` is the share of crops that come from synthetic scenes. With `augment`, the pictures are also
    rescaled, turned, cut out and changed in contrast, which keeps a few of them from being memorised.
    """

    def __init__(
        self, pictures: Sequence[Tensor], side: int, *, drawn: float, augment: bool, seed: int
    ) -> None:
        self._side, self._drawn, self._augment = side, drawn, augment
        sized = [_shrunk(picture, scale) for picture in pictures for scale in (SCALES if augment else (1.0,))]
        self._pictures = [picture for picture in sized if min(picture.shape[1:]) >= side]
        self.channels = max(len(picture) for picture in pictures)
        random = np.random.default_rng(seed)
        self._drawings = [torch.from_numpy(drawing(random)) for _ in range(DRAWINGS if drawn else 0)]

    def __call__(self, count: int, random: torch.Generator) -> Tensor:
        seed = int(torch.randint(2**62, (), generator=random, device=random.device))
        stream = np.random.default_rng(seed)
        return torch.stack([self._crop(stream) for _ in range(count)]).to(random.device)

    def _crop(self, random: np.random.Generator) -> Tensor:
        source = self._drawings if random.random() < self._drawn else self._pictures
        picture = source[random.integers(len(source))]
        top, left = (int(random.integers(size - self._side + 1)) for size in picture.shape[1:])
        crop = picture[: self.channels, top : top + self._side, left : left + self._side] / 127.5 - 1
        crop = crop.expand(self.channels, -1, -1)
        return _varied(crop, random) if self._augment else crop


def _shrunk(picture: Tensor, scale: float) -> Tensor:
    if scale == 1:
        return picture
    small: Tensor = interpolate(picture[None].float(), scale_factor=scale, mode="bicubic", antialias=True)[0]
    return small.round().clamp(0, 255).byte()


def _magnified(crop: Tensor, factor: float) -> Tensor:
    """Most instruments sample more finely than they resolve, which a shrunken photograph never does."""
    side = crop.shape[1]
    large: Tensor = interpolate(crop[None], scale_factor=factor, mode="bicubic")[0, :, :side, :side]
    return large.clamp(-1, 1)


def _on_black(crop: Tensor, random: np.random.Generator) -> Tensor:
    """Cut to a smooth random outline, as a scanner or a microscope sees a specimen."""
    coarse = torch.from_numpy(random.normal(0.4, 1, (1, 1, 3, 3))).float()
    field = interpolate(coarse, crop.shape[1:], mode="bicubic")[0]
    return (crop + 1) * (field * random.uniform(4, 30)).clamp(0, 1) - 1


def _varied(crop: Tensor, random: np.random.Generator) -> Tensor:
    if random.random() < 0.3:
        crop = _magnified(crop, random.uniform(1.1, 2.3))
    crop = crop.rot90(int(random.integers(4)), (1, 2))
    if random.random() < 0.5:
        crop = crop.flip(2)
    if random.random() < 0.15:
        crop = crop[torch.from_numpy(random.permutation(len(crop)))]
    if random.random() < 0.15:
        crop = -crop
    if random.random() < 0.3:
        crop = (crop * random.uniform(1, 1.6)).clamp(-1, 1)
    if random.random() < 0.15:
        crop = (crop + 1) * random.uniform(0.4, 1) - 1
    if random.random() < 0.1:
        crop = _on_black(crop, random)
    if random.random() < 0.3:
        # The solver finds black and white only roughly.
        crop = crop * random.uniform(0.75, 1.1) + random.normal(0, 0.04)
    return crop
