"""Brings any denoiser to the stored convention: images on [-1, 1] and sigma [batch], to clean images."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Literal

import torch
from torch import Tensor, nn

from genrecon.schema.base import InputError
from genrecon.training.checks import Range
from genrecon.training.modules import first_line, require_tensor

# The sides at which a network of unknown size is tried.
_TRIAL_SIDES = (64, 32, 128, 256)


@dataclass(frozen=True)
class Convention:
    """What a network's inputs and output mean. The fields are arguments of `import_denoiser`."""

    network_range: Range = (0, 1)
    sigma: Literal["std", "variance"] = "std"
    sigma_scale: float = 1
    returns: Literal["image", "noise"] = "image"


@dataclass(frozen=True)
class Signature:
    """A way in which a network can be called."""

    channels: int
    size: tuple[int, int]
    level_axes: int
    """The noise level is [batch], [batch, 1, 1, 1], or with 0 axes not passed."""


class DenoiserAdapter(nn.Module):
    """Outside `levels`, the image is scaled about mid-grey until its noise is at the nearer of them.

    That is denoiser scaling (Xu, Liu, Sun, Wohlberg and Kamilov, 2020). It gives a noise level to a blind
    network, and a wider range to the others.
    """

    def __init__(
        self, network: nn.Module, signature: Signature, convention: Convention, levels: Range = (0, math.inf)
    ) -> None:
        super().__init__()
        self.network, self.signature, self.convention, self.levels = network, signature, convention, levels

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        convention, (black, white) = self.convention, self.convention.network_range
        middle, half = (black + white) / 2, (white - black) / 2
        std = half * sigma.clamp(*self.levels)
        gain = (std / sigma)[:, None, None, None]
        level = convention.sigma_scale * (std if convention.sigma == "std" else std * std)
        made = _call(self.network, self.signature, middle + gain * noisy, level).float()
        return (made - middle) / gain if convention.returns == "image" else noisy - made / gain


def _call(network: nn.Module, signature: Signature, images: Tensor, level: Tensor) -> Tensor:
    levels = [level.view(-1, *[1] * (signature.level_axes - 1))] if signature.level_axes else []
    made: Tensor = network(images, *levels)
    return made


def find_signature(network: nn.Module, channels: int | None, size: tuple[int, int] | None) -> Signature:
    sizes = [size] if size else [(side, side) for side in _TRIAL_SIDES]
    problems = []
    for sides, count, axes in product(sizes, [channels] if channels else [3, 1], (1, 4, 0)):
        signature, images = Signature(count, sides, axes), torch.zeros(2, count, *sides)
        try:
            made = _call(network, signature, images, torch.full((2,), 0.1))
        except Exception as error:  # the user's code
            problems.append(first_line(error))
            continue
        made = require_tensor(made, "network")
        if made.shape == images.shape:
            return signature
        problems.insert(0, f"{list(images.shape)} gave {list(made.shape)}")
    raise InputError(
        "the network does not map [batch, C, H, W], with or without a noise level, to images of that shape"
        f" ({problems[0]}); C must be 1 or 3, and a network of one size needs size=(H, W)"
    )
