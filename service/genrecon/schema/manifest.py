"""`manifest.json` of a model folder. Workers publish it, so the API knows the models without torch."""

import math
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from genrecon.schema.base import Contract, ModelName


class Layer(Contract):
    """One transposed convolution."""

    channels: PositiveInt
    kernel: PositiveInt = 4
    stride: PositiveInt = 2
    padding: Annotated[int, Field(ge=0)] = 1
    bias: bool = False


class DcganSpec(Contract):
    """Transposed convolutions with BatchNorm and ReLU between them, then tanh and a centre crop."""

    kind: Literal["dcgan"] = "dcgan"
    file: str = "generator.safetensors"
    layers: tuple[Layer, ...]


class ExportedSpec(Contract):
    """Any other network, as a `torch.export` archive from [batch, latent] to images in [-1, 1]."""

    kind: Literal["exported"] = "exported"
    file: str = "generator.pt2"


class DenoiserSpec(Contract):
    file: str = "denoiser.safetensors"
    width: PositiveInt


class Manifest(Contract):
    """A model. Its networks work on images in [-1, 1], with standard normal latents."""

    format: Literal[1] = 1
    name: ModelName
    description: str = ""
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    """Channels, height, width."""
    latent: PositiveInt
    generator: Annotated[DcganSpec | ExportedSpec, Field(discriminator="kind")]
    denoiser: DenoiserSpec | None = None
    model_error: PositiveFloat
    """The per-pixel variance, on [-1, 1], of a real image around its nearest generated one."""
    statistics: str | None = None
    """The file that describes how real images differ from generated ones, if that was measured."""

    @property
    def pixels(self) -> int:
        """n, the length of a flattened image."""
        return math.prod(self.shape)
