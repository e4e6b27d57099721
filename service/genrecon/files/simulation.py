"""An instrument that is simulated: the operator that a request's fields and files describe, on pictures."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from genrecon import operators
from genrecon.files.arrays import Stored
from genrecon.files.assemble import note_dimness
from genrecon.files.images import as_images, is_in_own_units, own_shape
from genrecon.files.natural import is_centered, zero_frequency
from genrecon.files.operator_files import Operator, Say, require_all
from genrecon.files.source import counted, times
from genrecon.operators.noise import detected
from genrecon.schema.arrays import Array, Upload
from genrecon.schema.base import InputError, Shape
from genrecon.schema.limits import Limits
from genrecon.schema.request import Recipe
from genrecon.schema.sensing import Blockwise, Fourier, Hadamard, Radon, Sensing


@dataclass(frozen=True)
class Instrument:
    """`plan` is the request for what it measures, and `uploads` are the arrays that the request names."""

    plan: Recipe
    uploads: list[Upload]
    operator: operators.Operator
    say: Say

    @classmethod
    def of(
        cls,
        described: Operator,
        shape: Shape,
        generated: Shape | None,
        m: int | None,
        ratio: float | None,
        limits: Limits,
    ) -> Self:
        """It takes m measurements, or `ratio` for each pixel, unless the operator fixes their number."""
        limits.require("max_pixels", shape[1] * shape[2], "H × W", "give a smaller --shape")
        plan, uploads = described.complete(shape, generated)
        require_all(plan.sensing, uploads)
        plan = _simulated(plan, uploads, generated, described.say)
        m, remedy = _count(plan.sensing, shape, m, ratio), "use fewer measurements, or --block"
        limits.require("max_measurements", m or 0, "m", "use fewer measurements")
        limits.require("max_matrix_entries", plan.sensing.matrix_entries(shape, m or 0), "m × n", remedy)
        return cls(plan, uploads, operators.build(plan.sensing, shape, m, *uploads), described.say)

    def measure(self, stored: list[Stored], noise_seed: int | None = None) -> tuple[Array, Array]:
        """The images [N, C, H, W] as they were measured, and their readings [N, m]."""
        plan, shape = self.plan, self.operator.image_shape
        images = np.concatenate([_images(each, shape, plan, self.say) for each in stored])
        levels = {
            name: level for name in ("gain", "offset", "poisson_factor") if (level := getattr(plan, name))
        }
        y = detected(self.operator.measure(images), plan.noise_std or 0.0, noise_seed, **levels)
        self.say(
            f"{y.shape[1]} measurements of {len(y)} × {list(shape)}; "
            f"A's fingerprint is {self.operator.fingerprint()}"
        )
        return images, y


def image_shape(stored: list[Stored], generated: Shape | None, blocks: bool, shown: Shape | None) -> Shape:
    """The generator's shape, unless it makes only a block; else the images' own, else the operator's."""
    if generated is not None and not (blocks and stored):
        return generated
    shapes = [own_shape(each) for each in stored] or [shown]
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len({shape[1:] for shape in known}) > 1:
        raise InputError(
            "--shape: the model has no size of its own, and the files show no single one; give C H W"
        )
    return (generated or max(known))[0], known[0][1], known[0][2]


def _simulated(plan: Recipe, uploads: list[Upload], generated: Shape | None, say: Say) -> Recipe:
    """With a generator's pixel range and a mask's zero frequency. A simulation leaves nothing to estimate."""
    if isinstance(spec := plan.sensing, Fourier) and "centered" not in spec.model_fields_set:
        # A mask is densest where the spectrum is strongest.
        spec = spec.model_copy(update={"centered": is_centered(uploads[0], uploads[0] | True)})
        plan = plan.model_copy(update={"sensing": spec})
        say(f"The mask has {zero_frequency(spec)}; --set sensing.centered=true or false says otherwise")
    for name in ("gain", "offset"):
        if getattr(plan, name) == "auto":
            raise InputError(f"{name}: a simulation needs a number")
    if (plan.noise == "poisson") != (plan.poisson_factor is not None):
        raise InputError("to simulate photon counts give both --noise poisson and --poisson-factor")
    return plan.model_copy(update={"pixel_range": plan.pixel_range or (generated and (0.0, 1.0))})


def _count(spec: Sensing, shape: Shape, m: int | None, ratio: float | None) -> int | None:
    """m as given, or from the ratio, rounded for one block. Radon's detector spans the image's diagonal."""
    if ratio is None:
        if m is None and isinstance(spec, Radon) and spec.bins is None:
            return shape[0] * len(spec.angles) * math.ceil(math.hypot(*shape[1:]) + 1)
        return m
    fixed = spec.implied_m(shape) is not None or spec.uploads() or isinstance(spec, Radon)
    if m is not None or fixed or not 0 < ratio <= 100:
        raise InputError("--ratio: give a number above 0, such as 0.1, unless -m or the operator fixes m")
    unit = spec.blocks(shape) if isinstance(spec, Blockwise) else 1
    part = spec.block_shape(shape) if isinstance(spec, Blockwise) else shape
    if isinstance(spec, Hadamard):
        return spec.readings(shape) * max(1, round(ratio * part[1] * part[2]))
    return unit * max(1, round(ratio * math.prod(part)))


def _images(stored: Stored, shape: Shape, plan: Recipe, say: Say) -> Array:
    images = as_images(stored, shape, plan.pixel_range)
    say(images.described(f"{counted(len(images.array), 'image')} of {times(shape)}"))
    if stored.picture and not is_in_own_units(stored.picture, plan.pixel_range):
        note_dimness(stored, say)
    return images.array
