"""The body of POST /reconstruct."""

import secrets
from typing import Annotated, Literal, Self, cast

import numpy as np
from pydantic import Field, field_validator

from genrecon.schema.arrays import Array, Measurements, require_real
from genrecon.schema.base import Contract, InputError, ModelName, NonNegative, Positive, Real, Shape, Side
from genrecon.schema.faults import validated
from genrecon.schema.manifest import Manifest
from genrecon.schema.sampler import AnnealedLangevin, AnySampler, CsSgld, SamplerSpec, unnamed
from genrecon.schema.sensing import Blockwise, Fourier, Sensing

Effort = Literal["fast", "normal", "best"]
Refinement = Literal["none", "residual", "vamp", "admm"]

SMALLEST_SIDE = 8
# What an effort makes of the default samplers, where the request does not say.
SAMPLER_EFFORTS: dict[tuple[str, Effort], dict[str, int]] = {
    ("cs-sgld", "fast"): {"steps": 40, "chains": 2},
    ("cs-sgld", "best"): {"steps": 400, "chains": 8},
    ("annealed-langevin", "fast"): {"steps": 3, "chains": 1},
    ("annealed-langevin", "best"): {"steps": 24, "chains": 4},
}


def sensing_under(sensing: Sensing, generated: Shape | None) -> Sensing:
    """With the defaults that depend on the model filled in. `generated` is its generator's shape, if any."""
    if isinstance(sensing, Fourier) and sensing.image is None:
        return sensing.model_copy(update={"image": "real" if generated else "complex"})
    if isinstance(sensing, Blockwise) and sensing.block is not None and sensing.joint_channels is None:
        return sensing.model_copy(update={"joint_channels": generated is not None and generated[0] > 1})
    return sensing


class Recipe(Contract):
    """A request without its measurements."""

    model: ModelName
    """A name from GET /models."""
    sensing: Sensing
    """The operator A in y = A x."""
    shape: tuple[Side, Side, Side] | None = None
    """[C, H, W] of x. Required by a model with no size; left out, the generator's."""
    effort: Effort = "normal"
    """Time against quality. Explicit sampler settings win."""
    noise: Literal["gaussian", "poisson"] = "gaussian"
    """Under `poisson` a reading's variance is `poisson_factor` times its size, plus `noise_std` squared."""
    noise_std: NonNegative | None = None
    """Of each reading (each part, if complex), in y's units. 0 is exact; left out, it is estimated."""
    poisson_factor: Positive | None = None
    """The size of one photon in y's units; estimated if left out."""
    gain: Positive | Literal["auto"] | None = None
    """y = gain · A x + offset. Left out, it is 1 unless the data clearly say otherwise."""
    offset: Real | Literal["auto"] | None = None
    """Left out, it is 0 unless the data clearly say otherwise."""
    pixel_range: tuple[Real, Real] | None = None
    """The range of x, and of the returned images. Left out: [0, 1] under a generator, else none."""
    sampler: AnySampler = Field(default_factory=lambda: unnamed(CsSgld()))
    """With no name: `cs-sgld`, or `annealed-langevin` where the model has no generator."""
    refine: Literal["auto"] | Refinement = "auto"
    """`none` returns the chains' mean; the others name the method that makes the image."""
    seed: Annotated[int, Field(strict=True, ge=0, lt=2**63)] | None = None
    """Of the chains' randomness; drawn and echoed if left out."""

    @field_validator("pixel_range")
    @classmethod
    def _rising(cls, value: tuple[float, float] | None) -> tuple[float, float] | None:
        low, high = value or (0, 1)
        if not high - low > max(1e-12, 1e-4 * max(abs(low), abs(high))):
            raise InputError("give [low, high] with high clearly above low, such as [0, 1] or [0, 255]")
        return value

    @property
    def image_shape(self) -> Shape:
        """`shape`, which a resolved request always has."""
        if self.shape is None:
            raise InputError(f"shape: {self.model} has no size of its own; give [channels, height, width]")
        return self.shape

    def resolved(self, manifest: Manifest) -> Self:
        """The same, with every default that depends on the model or on `effort` filled in."""
        sampler, given = self.sampler, self.sampler.model_dump(exclude_unset=True)
        kind = AnnealedLangevin if manifest.generator is None and "name" not in given else type(sampler)
        settings = SAMPLER_EFFORTS.get((kind.model_fields["name"].default, self.effort), {})
        if self.effort == "fast" and manifest.corrector is not None:
            settings = settings | {"steps": 1}  # The corrector gives the error bars.
        if kind is not type(sampler) or not settings.keys() <= given.keys():
            try:
                sampler = cast(AnySampler, validated(kind, settings | given))
            except InputError as error:
                raise InputError(f"sampler.{error}") from None
        return self.model_copy(
            update={
                "shape": self.shape or manifest.shape,
                "sensing": sensing_under(self.sensing, manifest.shape),
                "pixel_range": self.pixel_range or (manifest.shape and (0.0, 1.0)),
                "sampler": sampler,
            }
        )

    def seeded(self) -> Self:
        """The same, with a seed drawn if there was none."""
        return self if self.seed is not None else self.model_copy(update={"seed": secrets.randbits(32)})

    def on(self, measurements: Array) -> "Request":
        """The request that applies this recipe to y."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return Request(**{**given, "measurements": measurements})


class Request(Recipe):
    """Measurements y = A x of one or more images, and how to recover x."""

    measurements: Measurements
    """One vector of m numbers, a list of them, or a base64 .npy file."""

    @property
    def recipe(self) -> Recipe:
        return Recipe.model_construct(**{name: getattr(self, name) for name in Recipe.model_fields})

    def check(self, manifest: Manifest) -> None:
        """Raise `InputError` unless this resolved request suits the model."""
        shape = self.image_shape
        if isinstance(self.sampler, AnnealedLangevin):
            self._check_denoising(manifest, shape)
        else:
            self._check_generating(manifest, shape)
        if not isinstance(self.sensing, Fourier):
            try:
                require_real(self.measurements)
            except InputError as error:
                raise InputError(f"measurements: {error}") from None
        elif self.noise == "poisson":
            raise InputError("noise: Fourier samples are not photon counts; leave it out")
        if self.poisson_factor is not None and self.noise != "poisson":
            raise InputError("poisson_factor: it goes with noise 'poisson'")
        self.sensing.check(shape, self.measurements.shape[1])

    def _check_denoising(self, manifest: Manifest, shape: Shape) -> None:
        if manifest.denoiser is None:
            raise InputError(f"sampler.name: annealed-langevin needs a denoiser, and {self.model} has none")
        if shape[0] not in (1, 3) or min(shape[1:]) < SMALLEST_SIDE:
            raise InputError(
                f"shape: give [channels, height, width], with 1 or 3 channels and sides of {SMALLEST_SIDE} "
                f"or more, not {list(shape)}"
            )
        if self.refine in ("residual", "vamp"):
            raise InputError(f"refine: {self.refine} starts from a generator's chains; choose admm or none")

    def _check_generating(self, manifest: Manifest, shape: Shape) -> None:
        if manifest.generator is None:
            raise InputError(
                f"sampler.name: {self.sampler.name} needs a generator, and {self.model} has none; "
                "leave the name out, or give annealed-langevin"
            )
        own, latent, _ = manifest.generated
        part = self.sensing.block_shape(shape) if isinstance(self.sensing, Blockwise) else shape
        if part != own or shape[0] != own[0]:
            raise InputError(
                f"shape: {self.model} makes images of {list(own)}; give that shape, or measure blocks of "
                "that size with sensing.block, or choose a model with no size"
            )
        if self.refine in ("vamp", "admm") and manifest.denoiser is None:
            raise InputError(f"refine: {self.refine} needs a denoiser, and {self.model} has none")
        fourier = self.sensing if isinstance(self.sensing, Fourier) else None
        if fourier and (fourier.image == "complex" or fourier.coils == "auto"):
            raise InputError("sensing: a generator needs image 'real', and coils that are given")
        self.starts(latent)

    def starts(self, latent: int) -> Array | None:
        """The explicit starting latents as [image, chain, d], if any were given."""
        if not isinstance(self.sampler, SamplerSpec) or isinstance(self.sampler.init, str):
            return None
        full = (len(self.measurements), self.sampler.chains, latent)
        problem = InputError(
            f"sampler.init: give latents of shape {list(full[2:])}, {list(full[1:])} or {list(full)}"
        )
        try:
            given = np.array(self.sampler.init, dtype=np.float32)
        except ValueError as error:
            raise problem from error
        if given.shape != full[-given.ndim :]:
            raise problem
        if self.sampler.radius is not None and np.linalg.norm(given, axis=-1).max() > self.sampler.radius:
            raise InputError(
                "sampler.init: a latent lies outside sampler.radius; shrink it or widen the ball"
            )
        return np.broadcast_to(given, full)
