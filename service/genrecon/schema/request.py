"""The body of POST /reconstruct."""

import secrets
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, field_validator

from genrecon.schema.arrays import Array, Measurements
from genrecon.schema.base import Contract, InputError, ModelName, NonNegative, Real
from genrecon.schema.manifest import Manifest
from genrecon.schema.sampler import AnySampler, CsSgld
from genrecon.schema.sensing import Sensing


class Recipe(Contract):
    """A request without its measurements."""

    model: ModelName
    """A name from GET /models."""
    sensing: Sensing
    """The operator A in y = A x."""
    noise_std: NonNegative | None = None
    """Of each measurement, in y's units. 0 declares y exact; left out, it is estimated."""
    pixel_range: tuple[Real, Real] = (0.0, 1.0)
    """The range that x had when it was measured, and that of the returned images."""
    sampler: AnySampler = CsSgld()
    refine: Literal["auto", "none"] = "auto"
    """`auto` leaves the generator's range; `none` returns what the chains found."""
    seed: Annotated[int, Field(strict=True, ge=0, lt=2**63)] | None = None
    """Of the chains' randomness; drawn and echoed if left out."""

    @field_validator("pixel_range")
    @classmethod
    def _rising(cls, value: tuple[float, float]) -> tuple[float, float]:
        low, high = value
        if not high - low > max(1e-12, 1e-4 * max(abs(low), abs(high))):
            raise InputError("give [low, high] with high clearly above low, such as [0, 1] or [0, 255]")
        return value

    def seeded(self) -> Self:
        """The same, with a seed drawn if there was none."""
        return self if self.seed is not None else self.model_copy(update={"seed": secrets.randbits(32)})

    def on(self, measurements: Array) -> "Request":
        """The request that applies this recipe to y."""
        return Request(**{**dict(self), "measurements": measurements})


class Request(Recipe):
    """Measurements y = A x of one or more images, and how to recover x."""

    measurements: Measurements
    """One vector of m numbers, a list of them, or a base64 .npy file."""

    @property
    def recipe(self) -> Recipe:
        return Recipe.model_construct(**{name: getattr(self, name) for name in Recipe.model_fields})

    def check(self, manifest: Manifest) -> None:
        """Raise `InputError` unless the request suits the model."""
        self.sensing.check(manifest.shape, self.measurements.shape[1])
        self.starts(manifest.latent)

    def starts(self, latent: int) -> Array | None:
        """The explicit starting latents as [image, chain, d], if any were given."""
        if isinstance(self.sampler.init, str):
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
