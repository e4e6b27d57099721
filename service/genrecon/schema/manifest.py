"""`manifest.json` of a model folder. Workers publish it, so the API knows the models without torch."""

import math
from typing import Annotated, Final, Literal, NamedTuple, Self

from pydantic import Discriminator, Field, NonNegativeInt, PositiveFloat, PositiveInt, Tag, model_validator

from genrecon.schema.base import Contract, InputError, ModelName, Shape

# Format 2 lets a model have no generator and no size. A folder of format 1 is a valid one of format 2.
FORMAT: Final = 2
FORMATS: Final = (1, 2)

Multipliers = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=8)]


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
    """genrecon's own U-Net."""

    kind: Literal["unet"] = "unet"
    file: str = "denoiser.safetensors"
    width: PositiveInt
    multipliers: Multipliers = (1, 2, 4)
    """Each level of the U-Net has this many times `width` channels."""
    channels: Literal[1, 3] | None = None
    """Left out, those of the shape. A colour denoiser also takes grey images, and a grey one each channel."""


class Sides(Contract):
    """The heights and widths that a network takes."""

    multiple: PositiveInt = 1
    smallest: PositiveInt = 1
    fixed: tuple[PositiveInt, PositiveInt] | None = None
    """Its only height and width, if it has only one size."""


class ExportedDenoiserSpec(Contract):
    """Any other denoiser, as a `torch.export` archive from images on [-1, 1] and their sigma [batch]."""

    kind: Literal["exported"] = "exported"
    file: str = "denoiser.pt2"
    channels: Literal[1, 3]
    min_sigma: PositiveFloat
    max_sigma: PositiveFloat
    sides: Sides
    margin: NonNegativeInt
    """How many pixels away the input still matters to the output."""
    bytes_per_pixel: PositiveInt
    """The peak working memory of a pass in float32."""
    bfloat16: bool = False
    """Whether it denoises as well in bfloat16."""


def _denoiser_kind(spec: object) -> object:
    """Format 1 has one kind, and does not name it."""
    return spec.get("kind", "unet") if isinstance(spec, dict) else getattr(spec, "kind", None)


AnyDenoiserSpec = Annotated[
    Annotated[DenoiserSpec, Tag("unet")] | Annotated[ExportedDenoiserSpec, Tag("exported")],
    Discriminator(_denoiser_kind),
]


class Manifest(Contract):
    """A model. Its networks work on images in [-1, 1], with standard normal latents."""

    format: Literal[1, 2] = FORMAT
    name: ModelName
    description: str = ""
    shape: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    """Channels, height and width of the generator's images. A model with no generator has no size."""
    latent: PositiveInt | None = None
    generator: Annotated[DcganSpec | ExportedSpec, Field(discriminator="kind")] | None = None
    denoiser: AnyDenoiserSpec | None = None
    corrector: str | None = None
    """The file of a U-Net like the denoiser that corrects the solver's image and foresees its error."""
    model_error: PositiveFloat | None = None
    """The per-pixel variance, on [-1, 1], of a real image around its nearest generated one."""
    statistics: str | None = None
    """The file that describes how real images differ from generated ones, if that was measured."""
    hash: str = ""
    """Of this manifest and the files that it names. It is computed from the folder, and not stored there."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if len({part is None for part in (self.shape, self.latent, self.generator, self.model_error)}) > 1:
            raise InputError("generator, shape, latent and model_error go together; give all or none")
        if self.shape is None and (self.denoiser is None or self.denoiser.channels is None):
            raise InputError("a model needs a generator, or a denoiser with its channels")
        if self.corrector is not None and (self.generator or not isinstance(self.denoiser, DenoiserSpec)):
            raise InputError("a corrector goes with a denoiser of genrecon's own design, and no generator")
        if self.shape is not None and isinstance(self.generator, DcganSpec):
            channels, side = self.generator.layers[-1].channels, self.generator.side
            if channels != self.shape[0] or side < max(self.shape[1:]):
                raise InputError(
                    f"the layers make {channels} × {side} × {side}, which does not hold the shape"
                )
        return self

    @property
    def files(self) -> tuple[str, ...]:
        """The files that the model is loaded from, relative to its folder."""
        networks = [part.file for part in (self.generator, self.denoiser) if part is not None]
        return (*networks, *filter(None, [self.corrector, self.statistics]))

    @property
    def runs_code(self) -> bool:
        """Whether it holds a `torch.export` archive, which can run code when it is opened."""
        return any(part is not None and part.kind == "exported" for part in (self.generator, self.denoiser))

    @property
    def channels(self) -> int:
        """Of the images that its denoiser's network takes, or else its generator makes."""
        return (self.denoiser and self.denoiser.channels) or self.generated.shape[0]

    @property
    def generated(self) -> "Generated":
        """What only a model with a generator has."""
        if self.shape is None or self.latent is None or self.model_error is None:
            raise InputError(f"model: {self.name} has no generator; choose a model that has one")
        return Generated(self.shape, self.latent, self.model_error)


class Generated(NamedTuple):
    shape: Shape
    latent: int
    model_error: float

    @property
    def pixels(self) -> int:
        """n, the length of a flattened image."""
        return math.prod(self.shape)
