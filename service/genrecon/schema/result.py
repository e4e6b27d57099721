"""What a job produces, in memory and as a `.npz` file."""

import io
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError
from genrecon.schema.request import Recipe

FORMAT = 1
ChainStatus = Literal["ok", "stuck", "diverged", "dropped"]
Refinement = Literal["none", "residual", "vamp"]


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
    """Of the returned image, per pixel, in the units of pixel_range."""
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


class Resolved(Report):
    """What ran, and what tuning chose."""

    request: Recipe
    """Repeats the run if posted with the same measurements."""
    step_size: list[list[float | None]]
    """[image][chain], as the burn-in left it."""
    noise_std: list[float]
    """[image]: as declared, or as estimated."""
    refinement: list[Refinement]
    """[image]."""
    model_hash: str
    operator_fingerprint: str
    device: str
    precision: str


class Summary(Report):
    """All of a result but its arrays."""

    chain_status: list[list[ChainStatus]]
    diagnostics: list[Diagnostics]
    warnings: list[Notice]
    resolved: Resolved


RESULT_ARRAYS = ("images", "std", "sampler_mean", "final_losses")
CHAIN_ARRAYS = ("latents", "losses")
ARRAYS = (*RESULT_ARRAYS, *CHAIN_ARRAYS, "decoded")


@dataclass(frozen=True)
class Result:
    """Pixels are float32 within `pixel_range`. What a chain did not produce is NaN."""

    images: Array  # [image, C, H, W]: the best estimate
    std: Array  # [image, C, H, W]: its uncertainty
    sampler_mean: Array  # [image, C, H, W]: the chains' own estimate, before refinement
    final_losses: Array  # [image, chain]
    latents: Array  # [image, chain, draw, d]
    losses: Array  # [image, chain, draw]
    decoded: Array  # [image, 4, C, H, W]: a few posterior draws as pictures, uint8
    summary: Summary

    def to_npz(self) -> bytes:
        """Every array, with `chain_status`, the summary as JSON text, and the format's version."""
        buffer = io.BytesIO()
        np.savez(
            buffer,
            format=FORMAT,
            summary=np.bytes_(self.summary.model_dump_json().encode()),
            chain_status=np.array(self.summary.chain_status),
            **{name: getattr(self, name) for name in ARRAYS},
        )
        return buffer.getvalue()

    @classmethod
    def from_npz(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data), allow_pickle=False) as file:
            if file["format"] != FORMAT:
                raise InputError(f"this result has format {file['format']}; upgrade genrecon to open it")
            summary = Summary.model_validate_json(file["summary"].item())
            return cls(summary=summary, **{name: file[name] for name in ARRAYS})
