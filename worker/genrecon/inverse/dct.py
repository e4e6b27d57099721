"""The cosine transform of images, in which their statistics are nearly diagonal."""

import math
from functools import cache

import torch
from torch import Tensor

from genrecon.schema.base import Shape


@cache
def cosines(size: int, device: torch.device | None = None) -> Tensor:
    """The orthonormal DCT-II matrix. Over three channels its rows are luminance and two opponent colours."""
    index = torch.arange(size, dtype=torch.float64)
    matrix = torch.cos(math.pi * index[:, None] * (index + 0.5) / size)
    return torch.nn.functional.normalize(matrix).to(device, torch.float32)


def transform(images: Tensor, shape: Shape, inverse: bool = False) -> Tensor:
    """[rows, n] -> [rows, n], along channels, height and width."""
    colour, down, across = (
        cosines(size, images.device).T if inverse else cosines(size, images.device) for size in shape
    )
    planes = (down @ (images.reshape(-1, *shape[1:]) @ across.T)).reshape(len(images), shape[0], -1)
    return (planes if shape[0] == 1 else colour @ planes).flatten(1)


def coarse_features(shape: Shape) -> Tensor:
    """[n, up to 9]: the lowest spatial frequencies of the luminance."""
    patterns = torch.kron(cosines(shape[1])[:3], cosines(shape[2])[:3])
    return patterns.repeat(1, shape[0]).T.contiguous()
