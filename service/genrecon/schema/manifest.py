"""`manifest.json` of a model folder. Workers publish it, so the API knows the models without torch."""

import math
from typing import Annotated, Final, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from genrecon.schema.base import Contract, InputError, ModelName

FORMAT: Final = 1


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
    layers: Annotated[tuple[Layer, ...], Field(min_length=1)]

    @property
    def side(self) -> int:
        """The height and width of the last layer's output, before the crop."""
        side = 1
        for layer in self.layers:
            side = (side - 1) * layer.stride - 2 * layer.padding + layer.kernel
        return side


class ExportedSpec(Contract):
    """Any other network, as a `torch.export` archive from [batch, latent] to images in [-1, 1]."""

    kind: Literal["exported"] = "exported"
    file: str = "generator.pt2"


class DenoiserSpec(Contract):
    file: str = "denoiser.safetensors"
    width: PositiveInt


class Manifest(Contract):
    """A model. Its networks work on images in [-1, 1], with standard normal latents."""

    format: Literal[1] = FORMAT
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

    @model_validator(mode="after")
    def _layers_make_the_shape(self) -> Self:
        if isinstance(self.generator, DcganSpec):
            channels, side = self.generator.layers[-1].channels, self.generator.side
            if channels != self.shape[0] or side < max(self.shape[1:]):
                raise InputError(
                    f"the layers make {channels} × {side} × {side}, which does not hold the shape"
                )
        return self

    @property
    def files(self) -> tuple[str, ...]:
        """The files that the model is loaded from, relative to its folder."""
        names = (self.generator.file, self.denoiser.file if self.denoiser else None, self.statistics)
        return tuple(name for name in names if name is not None)

    @property
    def pixels(self) -> int:
        """n, the length of a flattened image."""
        return math.prod(self.shape)
