"""Brings any generator to the stored convention: standard normal [batch, latent] to images in [-1, 1]."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from genrecon.schema.base import InputError, Shape
from genrecon.training.checks import Range, probes
from genrecon.training.modules import export, first_line, require_tensor

Latents = Literal["normal", "uniform"]


class Adapter(nn.Module):
    """Until `output_range` is set, the network's values pass through as they are."""

    def __init__(self, network: nn.Module, latent: int, latents: Latents, shape: Shape | None) -> None:
        super().__init__()
        self.network, self.latent, self.uniform = network, latent, latents == "uniform"
        self.output_range: Range | None = None
        self.input_shape, made = _try_inputs(network, latent)
        self.shape, self.channels_last = _read_shape(made, shape)

    def forward(self, latents: Tensor) -> Tensor:
        if self.uniform:
            latents = torch.erf(latents / math.sqrt(2))
        images: Tensor = self.network(latents.reshape(-1, *self.input_shape))
        if self.channels_last:
            images = images.permute(0, 3, 1, 2)
        images = images.reshape(-1, *self.shape)
        if self.output_range is None:
            return images
        low, high = self.output_range
        return ((images - (low + high) / 2) * (2 / (high - low))).clamp(-1, 1)

    def sample(self, count: int) -> Tensor:
        try:
            with torch.no_grad():
                return self.forward(probes(count, self.latent))
        except Exception as error:  # the user's code, or an archive's bounds on the batch
            raise InputError(
                f"the generator fails on a batch of {count} ({first_line(error)}); let it take any batch size"
            ) from error

    def archive(self) -> bytes:
        """As a `torch.export` archive that takes any number of latents."""
        return export(self, (probes(5, self.latent),), ({0: torch.export.Dim("batch")},))


class Conditioned(nn.Module):
    """A conditional generator, given the same `condition` with each latent."""

    condition: Tensor

    def __init__(self, network: nn.Module, condition: Tensor | int) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("condition", torch.as_tensor(condition).detach().to("cpu", copy=True))

    def forward(self, latents: Tensor) -> Tensor:
        images: Tensor = self.network(latents, self.condition.expand(latents.shape[0], *self.condition.shape))
        return images


def _try_inputs(network: nn.Module, latent: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape of one latent as the network takes it, and of the image that it makes."""
    problems = []
    for shape in ((latent,), (latent, 1, 1)):
        try:
            with torch.no_grad():
                made = network(probes(5, latent).reshape(5, *shape))
        except Exception as error:  # the user's code
            problems.append(first_line(error))
            continue
        made = require_tensor(made, "generator")
        if made.ndim > 1 and len(made) == 5:
            return shape, tuple(made.shape[1:])
        problems.append(f"5 latents gave shape {list(made.shape)}")
    raise InputError(
        f"the generator takes neither [batch, {latent}] ({problems[0]}) nor [batch, {latent}, 1, 1]"
        f" ({problems[1]}); check the number of latents, and give condition= if it takes a class too"
    )


def _read_shape(made: tuple[int, ...], given: Shape | None) -> tuple[Shape, bool]:
    """C, H, W, and whether the network puts the channels last."""
    if len(made) == 3:
        last = made[2] in (1, 3) and made[0] not in (1, 3)
        shape = (made[2], made[0], made[1]) if last else (made[0], made[1], made[2])
    elif len(made) == 2:
        last, shape = False, (1, made[0], made[1])
    elif given is not None and len(given) == 3 and min(given) > 0 and math.prod(made) == math.prod(given):
        return (given[0], given[1], given[2]), False
    else:
        raise InputError(
            f"the generator returns {list(made)} numbers for each latent; give their channels, height and"
            " width (--shape 1 28 28, or shape=(1, 28, 28) in Python)"
        )
    if given is not None and tuple(given) != shape:
        raise InputError(f"the generator makes images of shape {list(shape)}, not {list(given)}")
    return shape, last
