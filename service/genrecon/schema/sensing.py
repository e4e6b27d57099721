"""Descriptions of the operator A. `genrecon.operators` builds what they describe."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from genrecon.schema.arrays import Array
from genrecon.schema.base import Contract, Flag, InputError, Positive, Real, Shape, Side

Layout = Literal["chw", "hwc", "column-major"]
Seed32 = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
Indices = Annotated[
    tuple[Annotated[int, Field(strict=True, ge=0, lt=2**31)], ...], Field(min_length=1, fail_fast=True)
]
ArrayId = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
ArrayShape = tuple[int, ...]


def padded(side: int) -> int:
    """The power of two to which Hadamard sensing pads a side of the image."""
    return 1 << (side - 1).bit_length()


def block_grid(shape: Shape, block: Shape) -> Shape:
    """How many blocks cover the image along each axis."""
    return shape[0] // block[0], -(-shape[1] // block[1]), -(-shape[2] // block[2])


class Spec(Contract):
    def model_post_init(self, context: Any, /) -> None:
        # A dump of only the fields that were set must still say which operator it is.
        self.model_fields_set.add("kind")

    def implied_m(self, shape: Shape) -> int | None:
        """The number of measurements, where the description fixes it."""
        return None

    def matrix_entries(self, shape: Shape, m: int) -> int:
        """The entries of the dense matrix that the description alone makes a worker hold; 0 if none."""
        return 0

    def uploads(self) -> dict[str, str]:
        """The ids of the uploaded arrays that it needs, by field, in the order `build` takes them."""
        return {}

    def check(self, shape: Shape, m: int) -> None:
        """Raise `InputError` unless this operator can take m measurements of such an image."""
        implied = self.implied_m(shape)
        if implied not in (None, m):
            raise InputError(
                f"measurements: got {m} values, but this sensing takes {implied} "
                f"from an image of shape {list(shape)}; check the sensing fields and the shape"
            )

    def check_uploads(self, stored: list[ArrayShape], shape: Shape, m: int) -> None:
        """Raise `InputError` unless arrays of these shapes, one for each of `uploads`, suit the request."""


class Flattened(Spec):
    layout: Layout = "chw"
    """The order in which x was flattened."""


class Blockwise(Flattened):
    """An operator that may measure each block of the image with one small matrix."""

    block: Side | tuple[Side, Side] | None = None
    """A side or [h, w]. The image is padded with zeros below and to the right up to whole blocks."""
    joint_channels: Flag | None = None
    """Whether a block holds all channels. Left out, it does under a colour generator."""

    def block_shape(self, shape: Shape) -> Shape:
        """What the matrix measures: one block, or the whole image."""
        if self.block is None:
            return shape
        height, width = (self.block, self.block) if isinstance(self.block, int) else self.block
        return shape[0] if self.joint_channels else 1, height, width

    def blocks(self, shape: Shape) -> int:
        return math.prod(block_grid(shape, self.block_shape(shape)))

    def matrix_entries(self, shape: Shape, m: int) -> int:
        return m // self.blocks(shape) * math.prod(self.block_shape(shape))

    def check(self, shape: Shape, m: int) -> None:
        super().check(shape, m)
        if m % self.blocks(shape):
            grid = " × ".join(map(str, block_grid(shape, self.block_shape(shape))))
            raise InputError(
                f"measurements: an image of shape {list(shape)} has {grid} blocks (channels, rows, columns), "
                f"which cannot share {m} values equally; check shape and sensing.block"
            )


class Gaussian(Blockwise):
    """Independent standard normal entries, times `scale`."""

    kind: Literal["gaussian"] = "gaussian"
    seed: Annotated[int, Field(strict=True, ge=0, lt=2**64)]
    rng: Literal["numpy", "numpy-pcg64", "torch-cpu"] = "numpy"
    """The random stream: NumPy's RandomState, its default_rng, or torch.randn as deepinv uses it."""
    scale: Positive | None = None
    """The entries' standard deviation; 1/sqrt(rows) if left out."""
    transposed: Flag = False
    """The matrix was drawn as n × m and used as x @ A."""

    @model_validator(mode="after")
    def _seed_fits_stream(self) -> Self:
        if self.rng == "numpy" and self.seed >= 2**32:
            raise InputError("seed must be below 2**32 for RandomState; for deepinv set rng to 'torch-cpu'")
        return self


class Bernoulli(Blockwise):
    """Independent coin flips, times `scale`."""

    kind: Literal["bernoulli"] = "bernoulli"
    seed: Seed32
    values: Literal["signs", "binary"] = "signs"
    """±1, or 0/1 as a mirror array shows them."""
    scale: Positive | None = None
    """1/sqrt(rows) for signs and 1 for binary patterns if left out."""


class Hadamard(Blockwise):
    """Hadamard patterns on each channel, which is padded with zeros to sides that are powers of two."""

    kind: Literal["hadamard"] = "hadamard"
    order: Literal["sequency", "natural", "walsh", "cake-cutting", "random"] | None = None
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
        """How many measurements of the whole image one pattern gives."""
        return self.blocks(shape) * self.block_shape(shape)[0] * (2 if self.split else 1)

    def implied_m(self, shape: Shape) -> int | None:
        return None if self.indices is None else len(self.indices) * self.readings(shape)

    def matrix_entries(self, shape: Shape, m: int) -> int:
        return 0 if self.block is None else super().matrix_entries(shape, m)

    def check(self, shape: Shape, m: int) -> None:
        super().check(shape, m)
        patterns, each = math.prod(map(padded, self.block_shape(shape)[1:])), self.readings(shape)
        if m % each:
            raise InputError(
                f"measurements: each Hadamard pattern gives {each} values (one a channel and block, two with "
                f"split), but {m} is not a multiple of {each}"
            )
        if self.indices is None and m // each > patterns:
            raise InputError(
                f"measurements: {m} values need {m // each} patterns but there are {patterns}; "
                "set sensing.split, or list repeats in sensing.indices"
            )
        _check_indices(self.indices, patterns)


class Mask(Flattened):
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

    def check(self, shape: Shape, m: int) -> None:
        super().check(shape, m)
        n = math.prod(shape)
        if self.indices is None and m > n:
            raise InputError(f"measurements: got {m} values, but the image has only {n} to choose from")
        _check_indices(self.indices, n)


class Downsample(Flattened):
    """Means over square blocks of each channel: super-resolution."""

    kind: Literal["downsample"] = "downsample"
    factor: Annotated[int, Field(strict=True, ge=1, le=4096)]

    def implied_m(self, shape: Shape) -> int:
        if shape[1] % self.factor or shape[2] % self.factor:
            raise InputError(
                f"sensing.factor: {self.factor} does not divide the image's {shape[1]} × {shape[2]} pixels"
            )
        return math.prod(shape) // self.factor**2


class Matrix(Blockwise):
    """An uploaded matrix, dense or sparse, with one flattened pattern a row."""

    kind: Literal["matrix"] = "matrix"
    id: ArrayId
    """As answered by POST /matrices."""

    def uploads(self) -> dict[str, str]:
        return {"id": self.id}

    def matrix_entries(self, shape: Shape, m: int) -> int:
        return 0

    def for_columns(self, columns: int, shape: Shape) -> Self:
        """With `joint_channels` as a matrix of this many columns implies it."""
        joint = self.model_copy(update={"joint_channels": True})
        if math.prod(joint.block_shape(shape)) == columns:
            return joint
        return self.model_copy(update={"joint_channels": False})

    def check(self, shape: Shape, m: int) -> None:
        """The matrix decides what a block is, so `check_uploads` does the checking."""

    def check_uploads(self, stored: list[ArrayShape], shape: Shape, m: int) -> None:
        found = tuple(stored[0])
        spec = self.for_columns(found[-1], shape)
        columns, blocks = math.prod(spec.block_shape(shape)), spec.blocks(shape)
        if found[1:] != (columns,) or found[0] * blocks != m:
            wanted = (round(m / blocks, 2) if m % blocks else m // blocks, columns)
            remedy = "upload its transpose" if found == wanted[::-1] else "check the matrix and the shape"
            parts = "" if self.block is None else f", in {blocks} blocks,"
            raise InputError(
                f"sensing.id: the matrix has shape {list(found)}, but {m} measurements of an image "
                f"of shape {list(shape)}{parts} need {list(wanted)}; {remedy}"
            )


class Fourier(Spec):
    """Samples of the orthonormal 2-D Fourier transform, from one coil or several: MRI."""

    kind: Literal["fourier"] = "fourier"
    mask: ArrayId
    """An uploaded H × W array that is true where k-space was sampled."""
    centered: Flag = False
    """The transform is fftshift(fft2(ifftshift(x))), with zero frequency in the middle."""
    image: Literal["complex", "real"] | None = None
    """Left out, `complex`; `real` under a generator."""
    coils: ArrayId | Literal["auto"] | None = None
    """Uploaded [coils, H, W] sensitivities, or `auto` to find them from the middle of k-space."""

    def uploads(self) -> dict[str, str]:
        maps = {} if self.coils is None or self.coils == "auto" else {"coils": self.coils}
        return {"mask": self.mask, **maps}

    def check(self, shape: Shape, m: int) -> None:
        if shape[0] != 1:
            raise InputError(f"shape: fourier measures one channel, not {shape[0]}; send each as an image")

    def check_uploads(self, stored: list[ArrayShape], shape: Shape, m: int) -> None:
        for name, found, axes in zip(self.uploads(), stored, (2, 3), strict=False):
            if len(found) != axes or tuple(found[-2:]) != shape[1:]:
                wanted = f"[{'coils, ' * (axes - 2)}{shape[1]}, {shape[2]}]"
                raise InputError(f"sensing.{name}: the array has shape {list(found)}; give {wanted}")


class Radon(Spec):
    """Line integrals along parallel beams, with bins one pixel wide: CT."""

    kind: Literal["radon"] = "radon"
    angles: Annotated[tuple[Real, ...], Field(min_length=1, fail_fast=True)]
    """In degrees. The pixel (row, col) from the middle lands on centre + col cos θ − row sin θ."""
    bins: Side | None = None
    """Of each view; it follows from the length of y if left out."""
    centre: Real | None = None
    """The bin of the rotation axis; left out, the middle one unless the views clearly show another."""

    def axis(self, bins: int) -> float:
        return (bins - 1) / 2 if self.centre is None else self.centre

    def views(self, y: Array, shape: Shape) -> Array:
        """[images × channels, angles, bins]."""
        return y.reshape(len(y) * shape[0], len(self.angles), -1)

    def implied_m(self, shape: Shape) -> int | None:
        return None if self.bins is None else shape[0] * len(self.angles) * self.bins

    def check(self, shape: Shape, m: int) -> None:
        super().check(shape, m)
        views = shape[0] * len(self.angles)
        if m % views:
            raise InputError(
                f"measurements: {m} values are not a whole number of bins for each of {views} views; "
                "check sensing.angles"
            )
        if self.centre is not None and not 0 <= self.centre <= m // views - 1:
            raise InputError(f"sensing.centre: {self.centre:g} is not among the bins 0 to {m // views - 1}")


class Convolution(Spec):
    """Convolution of each channel with a kernel whose centre is at index size // 2: deblurring."""

    kind: Literal["convolution"] = "convolution"
    kernel: ArrayId
    """An uploaded h × w array, or C × h × w for a kernel on each channel."""
    boundary: Literal["reflect", "zeros", "circular"] | None = None
    """What lies outside the image; `reflect` repeats the edge pixel, as scipy.ndimage does.

    Left out, more of the scene, which is recovered too and cut off. Simulations and generators mirror it.
    """
    stride: Side = 1
    """Keeps every k-th row and column, from 0."""

    def uploads(self) -> dict[str, str]:
        return {"kernel": self.kernel}

    def implied_m(self, shape: Shape) -> int:
        return math.prod(block_grid(shape, (1, self.stride, self.stride)))

    def check_uploads(self, stored: list[ArrayShape], shape: Shape, m: int) -> None:
        *channels, height, width = stored[0]
        if channels not in ([], [1], [shape[0]]) or height > 2 * shape[1] or width > 2 * shape[2]:
            raise InputError(
                f"sensing.kernel: the array has shape {list(stored[0])}; give h × w or {shape[0]} × h × w, "
                f"with sides of at most twice the image's {shape[1]} × {shape[2]}"
            )


def _check_indices(indices: tuple[int, ...] | None, count: int) -> None:
    if indices is not None and max(indices) >= count:
        raise InputError(f"sensing.indices: {max(indices)} is too large; they count from 0 to {count - 1}")


Sensing = Annotated[
    Gaussian | Bernoulli | Hadamard | Mask | Downsample | Matrix | Fourier | Radon | Convolution,
    Field(discriminator="kind"),
]
