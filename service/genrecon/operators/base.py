"""What every operator does. Images are flattened in C, H, W order, and the first axis is the batch."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from genrecon.operators.backend import Batch, array_namespace, to_torch
from genrecon.operators.conjugate_gradients import conjugate_residuals
from genrecon.schema.arrays import Array, parts_of
from genrecon.schema.base import InputError, Shape
from genrecon.schema.sensing import Layout

if TYPE_CHECKING:
    import torch

Margins = tuple[int, int]  # rows and columns, on each side of an image

_AXES = {"chw": (0, 1, 2), "hwc": (1, 2, 0), "column-major": (0, 2, 1)}


def positions(shape: Shape, layout: Layout) -> Array:
    """Entry k of an array flattened by `layout` is entry `positions[k]` of it flattened as C, H, W."""
    return np.arange(math.prod(shape)).reshape(shape).transpose(_AXES[layout]).ravel()


def padded_shape(shape: Shape, margins: Margins) -> Shape:
    return shape[0], shape[1] + 2 * margins[0], shape[2] + 2 * margins[1]


def digest(*arrays: Array) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(f"{array.dtype.str}{array.shape}".encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


def power_of_two(size: float) -> float:
    """The nearest to `size`. Dividing by it normalises an array with no rounding."""
    return 2.0 ** round(math.log2(size)) if size > 0 else 1.0


def typical_of(variances: Batch) -> Batch:
    """[rows, 1]: the harmonic mean, since a reading that is left out has a huge variance."""
    return 1 / array_namespace(variances).mean(1 / variances, axis=1, keepdims=True)


def evened(ridge: Batch) -> tuple[Batch, Batch]:
    """A ridge [rows, 1] for `precondition`, and the weight on each side that fits it to an uneven `ridge`."""
    typical = typical_of(ridge)
    return typical, ((1 + typical) / (1 + ridge)) ** 0.5


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    """A real linear map. The instrument's A is `scale` times it, so that its own norm is near 1.

    Complex images and readings are held as their real and imaginary parts.
    """

    shape: Shape
    _: KW_ONLY
    scale: float = 1.0
    split: bool = False  # each pattern is read twice: its positive part, then its negative part

    @property
    @abstractmethod
    def m(self) -> int:
        """The length of `forward`'s output."""

    @abstractmethod
    def forward(self, x: Batch) -> Batch:
        """[rows, n] -> [rows, m]."""

    @abstractmethod
    def adjoint(self, y: Batch) -> Batch:
        """[rows, m] -> [rows, n]."""

    @abstractmethod
    def precondition(self, residual: Batch, ridge: Batch) -> Batch:
        """(A Aᵀ + ridge)⁻¹ residual for a `ridge` of [rows, 1]: exactly if `direct`, else roughly."""

    @property
    def direct(self) -> bool:
        return False

    @property
    def nearly_direct(self) -> bool:
        """Whether `precondition` errs only near the image's edges, if at all."""
        return self.direct

    @property
    def iterations(self) -> int:
        """How many iterations of `dual` keep up with a right-hand side that changes a little each time."""
        return 2

    @property
    def is_complex(self) -> bool:
        """Whether the two channels of `shape` are the parts of one complex image."""
        return False

    @property
    def multiplexes(self) -> bool:
        """Whether each feature of an image shows in many readings, so that a lone spike is a fault."""
        return False

    @property
    def has_spectral_gaps(self) -> bool:
        """Whether some low frequencies may be wholly unseen."""
        return False

    @property
    def reads_spectrum(self) -> bool:
        """Whether the readings are Fourier coefficients, among which the highest show the noise."""
        return False

    @property
    def support(self) -> Batch | None:
        """[n]: false where the image is known to be zero."""
        return None

    def widened(self, margins: Margins) -> "Operator":
        """With the same readings, of an image that has these margins too."""
        raise NotImplementedError

    def dual(
        self, residual: Batch, ridge: Batch, start: Batch | None, iterations: int
    ) -> Generator[None, None, Batch]:
        """(A Aᵀ + diag(ridge))⁻¹ residual, for a `ridge` of [rows, 1] or [rows, m]. It pauses as it goes."""
        if self.direct and ridge.shape[1] == 1:
            return self.precondition(residual, ridge)
        typical, weight = evened(ridge)
        solution = yield from conjugate_residuals(
            lambda w: self.forward(self.adjoint(w)) + ridge * w,
            lambda r: weight * self.precondition(weight * r, typical),
            residual,
            start,
            iterations,
        )
        return solution

    def solve(self, y: Batch, start: Batch, ridge: Batch, iterations: int = 50) -> Batch:
        """argmin ‖y − A x‖² + ridge ‖x − start‖²."""
        steps = self.dual(y - self.forward(start), ridge, None, iterations)
        while True:
            try:
                next(steps)
            except StopIteration as end:
                return start + self.adjoint(end.value)

    def to(self, device: "torch.device") -> Self:
        """The same operator for tensors on a device."""
        return self._mapped(lambda array: to_torch(array, device))

    def without_arrays(self) -> Self:
        """A copy that can only `to_real`, and keeps no matrix alive."""
        return self._mapped(lambda array: None)

    def prepare(self) -> None:  # noqa: B027 (most operators need none)
        """Does now whatever factoring `precondition` needs."""

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for array in self._arrays().values() for part in parts_of(array))

    def nbytes_on(self, device: "torch.device") -> int:
        """At most. Most arrays take half as much there."""
        return self.nbytes

    def _arrays(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if hasattr(value, "dtype")}

    def _mapped(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, **{name: change(array) for name, array in self._arrays().items()})

    def fingerprint(self) -> str:
        """A short hash that changes whenever A does."""
        arrays = self._arrays()
        settings = [getattr(self, field.name) for field in fields(self) if field.name not in arrays]
        parts = [part for array in arrays.values() for part in parts_of(array)]
        single = [part.astype({"f": "<f4", "c": "<c8"}.get(part.dtype.kind, "<i8")) for part in parts]
        return digest(np.array(repr(settings)), *single)[:16]

    def matrix(self) -> Array:
        """The instrument's A as an m × n array."""
        index = np.arange(self.m)
        rows = [
            self.adjoint(1.0 * (some[:, None] == index)) for some in np.array_split(index, 1 + self.m // 256)
        ]
        return np.asarray(self.scale * np.concatenate(rows))

    def patterns(self) -> Array:
        """[reading, C, H, W]: the pictures to show, in order."""
        signed = self.matrix().reshape(-1, *self.shape)
        if not self.split:
            return signed
        return np.asarray(np.stack([signed, -signed], axis=1).clip(min=0).reshape(-1, *self.shape))

    def readings(self, images: Array) -> Array:
        """What the instrument reports for [images, C, H, W]."""
        if np.iscomplexobj(images):
            raise InputError("images: only the fourier operator measures complex images")
        flat = images.reshape(len(images), -1).astype(np.float64)
        signed: Array = self.scale * self.forward(flat)
        if not self.split:
            return signed
        total = self.scale * self._mapped(np.abs).forward(flat)
        return np.asarray(np.stack([total + signed, total - signed], axis=2).reshape(len(flat), -1) / 2)

    def to_real(self, readings: Array) -> tuple[Array, float]:
        """The real vectors A x from the instrument's readings, and the factor by which the noise grows."""
        # Of split patterns only the differences are used, because they cancel ambient light.
        return (readings[:, 0::2] - readings[:, 1::2], math.sqrt(2)) if self.split else (readings, 1.0)

    @property
    def image_shape(self) -> Shape:
        """`shape` as the user knows it: a complex image has one channel."""
        return (1, *self.shape[1:]) if self.is_complex else self.shape

    def measure(self, images: Array) -> Array:
        """y of one image [C, H, W] (or [H, W] if grey), or of a stack of them."""
        images, shape = np.asarray(images), self.image_shape
        forms = [shape, shape[1:]] if shape[0] == 1 else [shape]
        if images.shape not in forms and images.shape[1:] not in forms:
            raise InputError(
                f"images: the shape is {list(images.shape)}; give {list(shape)} (channels first) "
                "or a stack of such images"
            )
        readings = self.readings(images.reshape(-1, *shape))
        return readings[0] if images.shape in forms else readings
