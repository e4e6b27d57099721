"""Descriptions of the operator A. `genrecon.sensing` turns them into matrices."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from genrecon.schema.base import Contract, Flag, InputError, Positive, Shape

Layout = Literal["chw", "hwc", "column-major"]
Seed32 = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
Indices = Annotated[
    tuple[Annotated[int, Field(strict=True, ge=0, lt=2**31)], ...], Field(min_length=1, fail_fast=True)
]


def padded(side: int) -> int:
    """The power of two to which Hadamard sensing pads a side of the image."""
    return 1 << (side - 1).bit_length()


class Spec(Contract):
    layout: Layout = "chw"
    """The order in which x was flattened."""

    def implied_m(self, shape: Shape) -> int | None:
        """The number of measurements, where the description fixes it."""
        return None

    def is_dense(self, shape: Shape) -> bool:
        """Whether a worker holds this operator as an m × n matrix."""
        return True

    def check(self, shape: Shape, m: int) -> None:
        """Raise `InputError` unless this operator can take m measurements of such an image."""
        implied = self.implied_m(shape)
        if implied not in (None, m):
            raise InputError(
                f"measurements: got {m} values, but this sensing takes {implied} "
                f"from an image of shape {list(shape)}; check the sensing fields and the model"
            )


class Gaussian(Spec):
    """Independent standard normal entries, times `scale`."""

    kind: Literal["gaussian"] = "gaussian"
    seed: Annotated[int, Field(strict=True, ge=0, lt=2**64)]
    rng: Literal["numpy", "numpy-pcg64", "torch-cpu"] = "numpy"
    """The random stream: NumPy's RandomState, its default_rng, or torch.randn as deepinv uses it."""
    scale: Positive | None = None
    """The entries' standard deviation; 1/sqrt(m) if left out."""
    transposed: Flag = False
    """The matrix was drawn as n × m and used as x @ A."""

    @model_validator(mode="after")
    def _seed_fits_stream(self) -> Self:
        if self.rng == "numpy" and self.seed >= 2**32:
            raise InputError("seed must be below 2**32 for RandomState; for deepinv set rng to 'torch-cpu'")
        return self


class Bernoulli(Spec):
    """Independent coin flips, times `scale`."""

    kind: Literal["bernoulli"] = "bernoulli"
    seed: Seed32
    values: Literal["signs", "binary"] = "signs"
    """±1, or 0/1 as a mirror array shows them."""
    scale: Positive | None = None
    """1/sqrt(m) for signs and 1 for binary patterns if left out."""


class Hadamard(Spec):
    """Hadamard patterns on each channel, which is padded with zeros to sides that are powers of two."""

    kind: Literal["hadamard"] = "hadamard"
    order: Literal["sequency", "natural", "walsh", "random"] | None = None
    """How the patterns are numbered; `natural` with `indices`, else `sequency` (coarse to fine)."""
    indices: Indices | None = None
    """The numbers of the patterns shown; the first ones if left out."""
    seed: Seed32 | None = None
    """Of the `random` order."""
    split: Flag = False
    """Each pattern was read twice: its positive part, then its negative part."""
    scale: Positive | None = None
    """The size of the entries; orthonormal if left out, or 1 with `split`."""

    @model_validator(mode="after")
    def _seed_goes_with_random(self) -> Self:
        if (self.order == "random") != (self.seed is not None):
            raise InputError("seed and order 'random' go together; give both or neither")
        return self

    def readings(self, shape: Shape) -> int:
        """How many measurements one pattern gives."""
        return shape[0] * (2 if self.split else 1)

    def implied_m(self, shape: Shape) -> int | None:
        return None if self.indices is None else len(self.indices) * self.readings(shape)

    def is_dense(self, shape: Shape) -> bool:
        return any(padded(side) != side for side in shape[1:])

    def check(self, shape: Shape, m: int) -> None:
        super().check(shape, m)
        patterns, each = padded(shape[1]) * padded(shape[2]), self.readings(shape)
        if m % each:
            raise InputError(
                f"measurements: each Hadamard pattern gives {each} values (one a channel, two with split), "
                f"but {m} is not a multiple of {each}"
            )
        if self.indices is None and m // each > patterns:
            raise InputError(
                f"measurements: {m} values need {m // each} patterns but there are {patterns}; "
                "set sensing.split, or list repeats in sensing.indices"
            )
        _check_indices(self.indices, patterns)


class Mask(Spec):
    """Single entries of the flattened image: inpainting."""

    kind: Literal["mask"] = "mask"
    indices: Indices | None = None
    """The positions read, counted from 0."""
    seed: Seed32 | None = None
    """Of a random choice of positions."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.indices is None) == (self.seed is None):
            raise InputError("give either indices or seed")
        return self

    def implied_m(self, shape: Shape) -> int | None:
        return None if self.indices is None else len(self.indices)

    def is_dense(self, shape: Shape) -> bool:
        return False

    def check(self, shape: Shape, m: int) -> None:
        super().check(shape, m)
        n = math.prod(shape)
        if self.indices is None and m > n:
            raise InputError(f"measurements: got {m} values, but the image has only {n} to choose from")
        _check_indices(self.indices, n)


class Downsample(Spec):
    """Means over square blocks of each channel: super-resolution."""

    kind: Literal["downsample"] = "downsample"
    factor: Annotated[int, Field(strict=True, ge=1, le=4096)]

    def implied_m(self, shape: Shape) -> int:
        if shape[1] % self.factor or shape[2] % self.factor:
            raise InputError(
                f"sensing.factor: {self.factor} does not divide the image's {shape[1]} × {shape[2]} pixels"
            )
        return math.prod(shape) // self.factor**2

    def is_dense(self, shape: Shape) -> bool:
        return False


class Matrix(Spec):
    """An uploaded m × n matrix."""

    kind: Literal["matrix"] = "matrix"
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    """As answered by POST /matrices."""

    def check_stored(self, stored: tuple[int, ...], shape: Shape, m: int) -> None:
        """Raise `InputError` unless a matrix of shape `stored` takes m measurements of such an image."""
        wanted = (m, math.prod(shape))
        if tuple(stored) != wanted:
            remedy = (
                "upload its transpose" if tuple(stored) == wanted[::-1] else "check the matrix and the model"
            )
            raise InputError(
                f"sensing.id: the matrix has shape {list(stored)}, but {m} measurements of an image "
                f"of shape {list(shape)} need {list(wanted)}; {remedy}"
            )


def _check_indices(indices: tuple[int, ...] | None, count: int) -> None:
    if indices is not None and max(indices) >= count:
        raise InputError(f"sensing.indices: {max(indices)} is too large; they count from 0 to {count - 1}")


Sensing = Annotated[Gaussian | Bernoulli | Hadamard | Mask | Downsample | Matrix, Field(discriminator="kind")]
