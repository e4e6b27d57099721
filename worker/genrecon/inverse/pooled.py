"""What refinement starts from: each image's measurements, and the mean and spread of its chains."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.inverse.basis import Basis, Grouped, widen


@dataclass(frozen=True, eq=False)
class Pooled:
    """One row an image. Coordinates past a row's rank are zero in `target` and `measured`."""

    bases: Sequence[Basis]
    seeds: Sequence[int]
    target: Tensor  # [images, width]
    blank: Tensor  # [images, width]: the target that y = 0 gives
    measured: Tensor  # [images, width]: 1 within the rank
    noise_shape: Tensor  # [images, width]
    noise: Tensor  # [images, 1]; NaN where it is not known
    mean: Tensor  # [images, n]: the chains' estimate
    spread: Tensor  # [images, n]: their variance around it

    def __getitem__(self, images: slice) -> "Pooled":
        return Pooled(*(value[images] for value in vars(self).values()))

    def projection(self, copies: int = 1) -> Grouped:
        """For `copies` consecutive rows of each image."""
        return Grouped([(basis, copies) for basis in self.bases], self.target.shape[1])

    def residual(self) -> Tensor:
        """What the chains' estimate leaves unexplained."""
        return self.target - self.projection().forward(self.mean)

    def normals(self, stream: int, *shape: int) -> Tensor:
        """[images, *shape]. Each image has its own random streams, so its neighbours do not change it."""
        device = self.mean.device
        generators = (torch.Generator(device).manual_seed(seed + stream) for seed in self.seeds)
        return torch.stack(
            [torch.randn(shape, generator=generator, device=device) for generator in generators]
        )


class Refined(NamedTuple):
    image: Tensor  # [images, n]
    variance: Tensor  # [images, n]: each pixel's expected squared error
    noise: Tensor  # [images, 1]: as known, or as estimated


def joined(parts: Sequence[Pooled]) -> Pooled:
    width = max(part.target.shape[1] for part in parts)
    return Pooled(
        [basis for part in parts for basis in part.bases],
        [seed for part in parts for seed in part.seeds],
        torch.cat([widen(part.target, width) for part in parts]),
        torch.cat([widen(part.blank, width) for part in parts]),
        torch.cat([widen(part.measured, width) for part in parts]),
        torch.cat([widen(part.noise_shape, width) for part in parts]),
        torch.cat([part.noise for part in parts]),
        torch.cat([part.mean for part in parts]),
        torch.cat([part.spread for part in parts]),
    )
