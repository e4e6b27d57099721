"""The two forms that an operator takes. Both act on images flattened in C, H, W order."""

import hashlib
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError, Shape
from genrecon.schema.sensing import Layout

_AXES = {"chw": (0, 1, 2), "hwc": (1, 2, 0), "column-major": (0, 2, 1)}


def positions(shape: Shape, layout: Layout) -> Array:
    """Entry k of an array flattened by `layout` is entry `positions[k]` of it flattened as C, H, W."""
    return np.arange(math.prod(shape)).reshape(shape).transpose(_AXES[layout]).ravel()


def digest(*arrays: Array) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(f"{array.dtype.str}{array.shape}".encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    shape: Shape

    @abstractmethod
    def forward(self, flat: Array) -> Array:
        """[images, n] -> [images, m]."""

    @abstractmethod
    def matrix(self) -> Array:
        """A as an m × n array."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A short hash that changes whenever A does."""

    def readings(self, flat: Array) -> Array:
        """What the instrument reports. It differs from `forward` only for split patterns."""
        return self.forward(flat)

    def fold(self, readings: Array) -> tuple[Array, float]:
        """A x from the instrument's readings, and the factor by which that grows their noise."""
        return readings, 1.0

    def patterns(self) -> Array:
        """[reading, C, H, W]: the pictures to show, in order."""
        return self.matrix().reshape(-1, *self.shape)

    def measure(self, images: Array) -> Array:
        """y of one image [C, H, W] (or [H, W] if grey), or of a stack of them."""
        images = np.asarray(images, dtype=np.float64)
        forms = [self.shape, self.shape[1:]] if self.shape[0] == 1 else [self.shape]
        if images.shape not in forms and images.shape[1:] not in forms:
            raise InputError(
                f"images: the shape is {list(images.shape)}; give {list(self.shape)} (channels first) "
                "or a stack of such images"
            )
        readings = self.readings(images.reshape(-1, math.prod(self.shape)))
        return readings[0] if images.shape in forms else readings


@dataclass(frozen=True, eq=False)
class Dense(Operator):
    entries: Array

    def forward(self, flat: Array) -> Array:
        return np.asarray(flat @ self.entries.T)

    def matrix(self) -> Array:
        return self.entries

    def fingerprint(self) -> str:
        return digest(self.entries.astype("<f4"))[:16]


@dataclass(frozen=True, eq=False)
class Separable(Operator):
    """The entries `picks` of left @ X @ right.T, taken over all channels X."""

    left: Array
    right: Array
    picks: Array
    split: bool = False

    def _picked(self) -> tuple[Array, ...]:
        return np.unravel_index(self.picks, (self.shape[0], len(self.left), len(self.right)))

    def forward(self, flat: Array) -> Array:
        coefficients = self.left @ flat.reshape(-1, *self.shape) @ self.right.T
        return np.asarray(coefficients.reshape(len(flat), -1)[:, self.picks])

    def matrix(self) -> Array:
        channel, row, column = self._picked()
        entries = np.zeros((len(self.picks), *self.shape))
        entries[np.arange(len(entries)), channel] = self.left[row, :, None] * self.right[column, None, :]
        return entries.reshape(len(entries), -1)

    def fingerprint(self) -> str:
        return digest(self.left.astype("<f4"), self.right.astype("<f4"), self.picks.astype("<i8"))[:16]

    def readings(self, flat: Array) -> Array:
        signed = self.forward(flat)
        if not self.split:
            return signed
        total = Separable(self.shape, np.abs(self.left), np.abs(self.right), self.picks).forward(flat)
        return np.asarray(np.stack([total + signed, total - signed], axis=2).reshape(len(flat), -1) / 2)

    def fold(self, readings: Array) -> tuple[Array, float]:
        # Only the differences are used, because they cancel ambient light.
        return (readings[:, 0::2] - readings[:, 1::2], math.sqrt(2)) if self.split else (readings, 1.0)

    def patterns(self) -> Array:
        signed = super().patterns()
        if not self.split:
            return signed
        return np.asarray(np.stack([signed, -signed], axis=1).clip(min=0).reshape(-1, *self.shape))
