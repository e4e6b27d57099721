"""Random numbers for each image of a batch, drawn on its device with no wait for it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Chance(NamedTuple):
    """Its numbers are [images, 1, 1, 1]."""

    images: int
    random: torch.Generator

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty(self.images, 1, 1, 1, device=self.random.device).uniform_(
            low, high, generator=self.random
        )

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def happens(self, share: float | Tensor) -> Tensor:
        return self.uniform() < share

    def normal(self, channels: int = 1, side: int = 1) -> Tensor:
        """[images, channels, side, side]."""
        return torch.randn(
            self.images, channels, side, side, generator=self.random, device=self.random.device
        )
