"""An operator on the user's side: it simulates y, exports patterns and describes itself in a request."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from genrecon.operators import array_id, build
from genrecon.operators.noise import detected
from genrecon.schema.arrays import Array, Upload
from genrecon.schema.base import Contract, InputError, Shape
from genrecon.schema.faults import validated
from genrecon.schema.sensing import Layout, Sensing, Spec

Description = Mapping[str, Any] | Spec | Upload


class _Described(Contract):
    sensing: Sensing


def describe(sensing: Description, layout: Layout = "chw") -> tuple[Sensing, list[Upload]]:
    """The request's `sensing`, and the arrays that must be uploaded for it.

    A dict may hold an array wherever the request takes an id. An array alone is a matrix.
    """
    if hasattr(sensing, "dtype"):
        sensing = {"kind": "matrix", "id": sensing, "layout": layout}
    elif layout != "chw":
        raise InputError("layout: this argument goes with a matrix; give it among the sensing fields")
    arrays: dict[str, Upload] = {}
    if isinstance(sensing, Mapping):
        sensing = dict(sensing)
        for name, value in sensing.items():
            if name in ("id", "mask", "coils", "kernel") and hasattr(value, "dtype"):
                arrays[name], sensing[name] = value, array_id(value)
            elif isinstance(value, np.ndarray | np.generic):
                sensing[name] = value.tolist()
    spec = validated(_Described, {"sensing": sensing}).sensing
    return spec, [arrays[name] for name in spec.uploads() if name in arrays]


class Sensor:
    """`sensing` is the request's field of that name, or an m × n array whose columns run in `layout`."""

    def __init__(
        self, sensing: Description, shape: Shape, m: int | None = None, *, layout: Layout = "chw"
    ) -> None:
        self.spec, self.uploads = describe(sensing, layout)
        self.shape = (shape[0], shape[1], shape[2])
        self._operator = build(self.spec, self.shape, m, *self.uploads)
        self.m = len(self._operator.measure(np.zeros(shape)))
        self._fingerprint = self._operator.fingerprint()

    def measure(
        self,
        images: ArrayLike,
        noise_std: float = 0.0,
        seed: int | None = None,
        *,
        gain: float = 1.0,
        offset: float = 0.0,
        poisson_factor: float | None = None,
    ) -> Array:
        """y = gain · A x + offset + noise, of one image [C, H, W] (or [H, W] if grey) or of a stack.

        With `poisson_factor`, gain · A x is counted in photons of that size before the offset is added.
        """
        return detected(
            self._operator.measure(np.asarray(images)), noise_std, seed, gain, offset, poisson_factor
        )

    def patterns(self) -> Array:
        """[m, C, H, W]: the picture to show for each measurement."""
        return self._operator.patterns()

    def matrix(self) -> Array:
        """[m, n], for images flattened in C, H, W order."""
        return self.patterns().reshape(self.m, -1)

    def fingerprint(self) -> str:
        return self._fingerprint
