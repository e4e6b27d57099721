"""An operator on the user's side: it simulates y, exports patterns and describes itself in a request."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from genrecon.schema.arrays import Array
from genrecon.schema.base import Contract, InputError, Shape
from genrecon.schema.faults import validated
from genrecon.schema.sensing import Layout, Matrix, Sensing, Spec
from genrecon.sensing import build, matrix_id
from genrecon.sensing.noise import add_noise

Description = Mapping[str, Any] | Spec | Array


class _Described(Contract):
    sensing: Sensing


def describe(sensing: Description, layout: Layout = "chw") -> tuple[Sensing, Array | None]:
    """The request's `sensing`, and the matrix that must be uploaded for it, if any."""
    if isinstance(sensing, np.ndarray):
        return validated(Matrix, {"id": matrix_id(sensing), "layout": layout}), sensing
    if layout != "chw":
        raise InputError("layout: this argument goes with a matrix; give it among the sensing fields")
    return validated(_Described, {"sensing": sensing}).sensing, None


class Sensor:
    """`sensing` is the request's field of that name, or an m × n array whose columns run in `layout`."""

    def __init__(
        self, sensing: Description, shape: Shape, m: int | None = None, *, layout: Layout = "chw"
    ) -> None:
        self.spec, self.upload = describe(sensing, layout)
        self._operator = build(self.spec, (shape[0], shape[1], shape[2]), m, self.upload)
        self.m = len(self._operator.measure(np.zeros(shape)))
        self._fingerprint = self._operator.fingerprint()

    def measure(self, images: ArrayLike, noise_std: float = 0.0, seed: int | None = None) -> Array:
        """y = A x plus Gaussian noise, of one image [C, H, W] (or [H, W] if grey) or of a stack."""
        return add_noise(self._operator.measure(np.asarray(images)), noise_std, seed)

    def patterns(self) -> Array:
        """[m, C, H, W]: the picture to show for each measurement."""
        return self._operator.patterns()

    def matrix(self) -> Array:
        """[m, n], for images flattened in C, H, W order."""
        return self.patterns().reshape(self.m, -1)

    def fingerprint(self) -> str:
        return self._fingerprint
