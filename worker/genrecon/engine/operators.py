"""Operators made ready on the device, and cached.

Jobs with equal operators get one object, and share reads.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar, cast

import torch

from genrecon.engine.cache import Cache, Sized
from genrecon.engine.job import Compute, JobSteps
from genrecon.inverse.factored import Factored, factor
from genrecon.operators import Operator, array_id, build
from genrecon.operators.base import Margins, digest
from genrecon.operators.convolution import Convolution
from genrecon.operators.radon import Radon
from genrecon.schema.arrays import Array, Upload
from genrecon.schema.base import InputError, Shape
from genrecon.schema.request import Request
from genrecon.schema.result import Warp
from genrecon.schema.sensing import Sensing
from genrecon.solvers.kernel_fit import warped
from genrecon.solvers.spectrum import Responses, responses

V = TypeVar("V", bound=Sized)

# Work on fewer numbers than this is over before a thread would pay.
LIGHT = 2**18


@dataclass(eq=False)
class Prepared:
    """An operator for the solvers in image space."""

    operator: Operator  # on the device
    to_real: Callable[[Array], tuple[Array, float]]
    fingerprint: str  # of the declared operator, which a client compares with its own
    nbytes: int
    responses: Responses | None = None
    baseline: torch.Tensor | None = None  # for `conventions.spectral`


class Geometry(NamedTuple):
    """What the readings show of an instrument, beyond what was declared."""

    margins: Margins = (0, 0)  # of the scene around the image
    centre: float | None = None  # a scanner's axis
    warp: Warp | None = None  # of a blur's kernel

    def applied(self, operator: Operator) -> Operator:
        if isinstance(operator, Radon) and self.centre is not None:
            operator = replace(operator, centre=self.centre)
        if isinstance(operator, Convolution) and self.warp is not None:
            operator = operator.with_kernel(warped(operator.scale * operator.kernel, self.warp))
        return operator.widened(self.margins) if any(self.margins) else operator


AS_DECLARED = Geometry()


@dataclass(frozen=True, eq=False)
class Description:
    """All that `build` needs, and what the solver in image space adds."""

    sensing: Sensing
    shape: Shape
    m: int
    arrays: tuple[Upload, ...]
    readings: Array | None = None  # of one image, if the operator calibrates itself
    geometry: Geometry = AS_DECLARED

    @classmethod
    def of(
        cls, request: Request, arrays: tuple[Upload, ...], image: int = 0, geometry: Geometry = AS_DECLARED
    ) -> "Description":
        y, calibrating = request.measurements, getattr(request.sensing, "coils", None) == "auto"
        return cls(
            request.sensing,
            request.image_shape,
            y.shape[1],
            arrays,
            y[image] if calibrating else None,
            geometry,
        )

    @property
    def key(self) -> Hashable:
        readings = None if self.readings is None else digest(self.readings)
        return self.sensing, self.shape, self.m, self.geometry, readings

    @property
    def size(self) -> int:
        """About how many numbers it takes to build."""
        held = self.sensing.matrix_entries(self.shape, self.m) + sum(array.size for array in self.arrays)
        held += math.prod(self.shape) * len(getattr(self.sensing, "angles", ()))
        return int(held + math.prod(self.shape) * (1 if self.readings is None else 64))

    def built(self) -> Operator:
        # The cache's key holds the ids, so an array must be the one that its id names.
        for (name, wanted), array in zip(self.sensing.uploads().items(), self.arrays, strict=False):
            if array_id(array) != wanted:
                raise InputError(f"sensing.{name}: it is not the `array_id` of the array that was passed")
        return build(self.sensing, self.shape, self.m, *self.arrays, readings=self.readings)


class Operators:
    def __init__(self, device: torch.device, limit: int) -> None:
        self.device, self._cache = device, Cache[Sized](limit, strict=True)

    @property
    def nbytes(self) -> int:
        return self._cache.nbytes

    def clear(self) -> None:
        self._cache.clear()

    def factored(self, described: Description) -> JobSteps[Factored]:
        """For a generator's chains."""
        heavy = described.m * math.prod(described.shape) > LIGHT
        return self._cached(
            ("factored", described.key), lambda: factor(described.built(), self.device), heavy
        )

    def prepared(self, described: Description) -> JobSteps[tuple[Prepared, Responses]]:
        def make() -> Prepared:
            declared = described.built()
            host = described.geometry.applied(declared)
            operator = host.to(self.device)
            operator.prepare()
            # The solver keeps two sets of readings and a map.
            nbytes = host.nbytes_on(self.device) + 8 * host.m + 4 * math.prod(host.shape[1:])
            return Prepared(operator, host.without_arrays().to_real, declared.fingerprint(), nbytes)

        ready = yield from self._cached(("prepared", described.key), make, described.size > LIGHT)
        if ready.responses is None:
            found = yield from responses(ready.operator, self.device)
            ready.responses = ready.responses or found  # Another job may have been quicker.
        return ready, ready.responses

    def _cached(self, key: Hashable, make: Callable[[], V], heavy: bool) -> JobSteps[V]:
        found = self._cache.find(key)
        if found is None:
            found = yield Compute(lambda: self._cache.get(key, make), heavy)
        return cast(V, found)
