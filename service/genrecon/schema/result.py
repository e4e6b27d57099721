"""What a job produces, in memory and as a `.npz` file."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError
from genrecon.schema.request import Recipe, Refinement

# Format 2 may lack `latents`, and may have `draws` and `phase`. A file of format 1 is also one of format 2.
FORMAT = 2
ChainStatus = Literal["ok", "stuck", "diverged", "dropped"]


class Report(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Notice(Report):
    """A warning: something the user ought to act on."""

    code: str
    message: str
    images: list[int] = []
    """The images that it concerns."""


class Diagnostics(Report):
    """Of one image. Null where undefined."""

    estimated_mse: float
    """Of the returned image, per pixel, in x's units."""
    fits: bool
    """False when the model does not explain y."""
    r_hat: float | None
    """Rank-normalised split R-hat of the loss, over the chains in use."""
    ess: float | None
    """Bulk effective sample size of the loss."""
    image_r_hat: float | None
    """The median R-hat of the image's coarse features."""
    image_ess: float | None
    """The median bulk effective sample size of the image's coarse features."""
    acceptance_rate: float | None
    stuck_chains: int
    diverged_chains: int


class Warp(Report):
    """What turns a declared kernel into the one that a picture shows, about its centre of mass."""

    scale: float
    degrees: float
    """Anticlockwise, with the first row on top."""


class Resolved(Report):
    """What ran, and what tuning chose."""

    request: Recipe
    """Repeats the run if posted with the same measurements."""
    step_size: list[list[float | None]]
    """[image][chain], as the burn-in left it."""
    noise_std: list[float]
    """[image]: as declared, or as estimated."""
    gain: list[float] = []
    """[image]: of y = gain · A x + offset, as declared or as estimated."""
    offset: list[float] = []
    """[image]."""
    poisson_factor: list[float] = []
    """[image], under Poisson noise."""
    saturation: float | None = None
    """The brightness at which the sensor clipped a blurred picture. Pictures show all above it as white."""
    kernel_warp: Warp | None = None
    """What was done to the declared kernel, if the picture clearly showed another size or angle."""
    refinement: list[Refinement]
    """[image]."""
    model_hash: str
    operator_fingerprint: str
    device: str
    precision: str

    def span(self, images: Array) -> tuple[float, float]:
        """The values that a picture of the result's images shows as black and as white."""
        shown = images if self.saturation is None else images.clip(max=self.saturation)
        return display_span(shown, self.request.pixel_range)


class Summary(Report):
    """All of a result but its arrays."""

    chain_status: list[list[ChainStatus]]
    diagnostics: list[Diagnostics]
    warnings: list[Notice]
    resolved: Resolved


RESULT_ARRAYS = ("images", "std", "sampler_mean", "final_losses", "phase")
CHAIN_ARRAYS = ("latents", "losses", "draws")
ARRAYS = (*RESULT_ARRAYS, *CHAIN_ARRAYS, "decoded")


def display_span(images: Array, pixel_range: tuple[float, float] | None) -> tuple[float, float]:
    """Black and white: `pixel_range`, else the usual range that the images fill, else their own extremes."""
    if pixel_range is not None:
        return pixel_range
    low, high = np.quantile(images.ravel()[:: 1 + 2 * (images.size >> 21)], (0.001, 0.999)).tolist()
    for white in (1.0, 255.0):
        if low > -0.15 * white and 0.5 * white < high < 1.15 * white:
            return 0.0, white
    black = 0.0 if -0.15 * high < low < 0.5 * high else low
    return black, high if high > black else black + max(1.0, abs(black))


@dataclass(frozen=True)
class Result:
    """Pixels are float32 in x's units, within `pixel_range` if there is one. What a chain lost is NaN."""

    images: Array  # [image, C, H, W]: the best estimate; its magnitude if it is complex
    std: Array  # [image, C, H, W]: its uncertainty
    sampler_mean: Array  # [image, C, H, W]: the chains' own estimate, before refinement
    final_losses: Array  # [image, chain]
    losses: Array  # [image, chain, draw]
    decoded: Array  # [image, up to 4, C, H, W]: posterior draws as uint8 pictures, with `span` at 0 and 255
    summary: Summary
    latents: Array | None = None  # [image, chain, draw, d], of a sampler in the latent space
    draws: Array | None = None  # [image, chain, draw, C, H, W], of a sampler in image space
    phase: Array | None = None  # [image, C, H, W]: a complex image's angle

    @property
    def span(self) -> tuple[float, float]:
        """The values that a picture of this result shows as black and as white."""
        return self.summary.resolved.span(self.images)

    def arrays(self, names: Sequence[str] = ARRAYS) -> dict[str, Any]:
        """Those of the named arrays that this result has."""
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    def to_npz(self) -> bytes:
        """Every array, with `chain_status`, the summary as JSON text, and the format's version."""
        buffer = io.BytesIO()
        self.write_npz(buffer)
        return buffer.getvalue()

    def write_npz(self, file: Any) -> None:
        np.savez(
            file,
            format=FORMAT,
            summary=np.bytes_(self.summary.model_dump_json().encode()),
            chain_status=np.array(self.summary.chain_status),
            **self.arrays(),
        )

    @classmethod
    def from_npz(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data), allow_pickle=False) as file:
            if file["format"] > FORMAT:
                raise InputError(f"this result has format {file['format']}; upgrade genrecon to open it")
            summary = Summary.model_validate_json(file["summary"].item())
            return cls(summary=summary, **{name: file[name] for name in ARRAYS if name in file})
