"""The natural shapes of y under each operator: a small picture, a sinogram, a grid of blocks, k-space."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from genrecon.files import containers
from genrecon.files.arrays import Stored
from genrecon.files.axes import Arrangement, Form, arrangements, image_form, likeliest
from genrecon.files.images import fitted, is_in_own_units, scaled
from genrecon.files.measurements import Expected
from genrecon.files.pictures import Span
from genrecon.files.source import Unclear, times
from genrecon.operators.base import positions
from genrecon.schema import sensing
from genrecon.schema.arrays import Array, Upload
from genrecon.schema.base import InputError, Shape
from genrecon.schema.request import SMALLEST_SIDE


def expected(spec: sensing.Sensing, shape: Shape, uploads: Sequence[Upload]) -> Expected:
    """`uploads` are the arrays that `spec` names, or none if only a server has them."""
    plain = Expected(spec.implied_m(shape), partial(spec.check, shape))
    match spec:
        case sensing.Downsample():
            small = (shape[0], shape[1] // spec.factor, shape[2] // spec.factor)
            return _on_grid(plain, small, positions(small, spec.layout))
        case sensing.Convolution():
            return replace(
                plain, forms=[image_form(sensing.block_grid(shape, (1, spec.stride, spec.stride)))]
            )
        case sensing.Mask(indices=tuple() as indices):
            spec.check(shape, len(indices))
            return _on_grid(plain, shape, positions(shape, spec.layout)[list(indices)])
        case sensing.Hadamard(indices=tuple() as indices) if _has_table(spec):
            spec.check(shape, plain.m or 0)
            table = _table_shape(shape)
            picks = np.arange(shape[0])[:, None] * table[1] * table[2] + indices
            return replace(plain, forms=[image_form(table)], gather=lambda y: _filled(_picked(picks, y)))
        case sensing.Radon():
            form = {"image": None, "channel": shape[0], "angle": len(spec.angles), "bin": spec.bins}
            return Expected(plain.m, partial(_check_views, spec, shape), [form], _even_views)
        case sensing.Fourier() if uploads:
            return _kspace(spec, shape, uploads)
        case sensing.Matrix() if uploads:
            return _matrix(spec.for_columns(uploads[0].shape[1], shape), shape, uploads[0])
        case sensing.Blockwise():
            return replace(plain, forms=_block_forms(spec, shape, plain.m))
    return plain


def _picked(picks: Array, values: Array) -> Array:
    return np.asarray(values.reshape(len(values), -1)[:, picks])


def _on_grid(plain: Expected, grid: Shape, picks: Array) -> Expected:
    return replace(plain, forms=[image_form(grid)], gather=partial(_picked, picks))


def _block_forms(spec: sensing.Blockwise, shape: Shape, m: int | None) -> list[Form]:
    channels, down, across = sensing.block_grid(shape, spec.block_shape(shape))
    if channels * down * across == 1:
        return []
    each = m and m // (channels * down * across)
    return [
        {**image_form((channels, down, across)), "reading": each},
        {"image": None, "channel": channels, "block": down * across, "reading": each},
        {"image": None, "block": channels * down * across, "reading": each},
    ]


def _matrix(spec: sensing.Matrix, shape: Shape, matrix: Upload) -> Expected:
    m, check = matrix.shape[0] * spec.blocks(shape), partial(spec.check_uploads, [matrix.shape], shape)
    if spec.block is not None:
        return Expected(m, check, _block_forms(spec, shape, m))
    if m != math.prod(shape):
        return Expected(m, check)
    # A square matrix, such as a blur, makes a picture that is flattened as x is.
    return _on_grid(Expected(m, check), shape, positions(shape, spec.layout))


def _check_views(spec: sensing.Radon, shape: Shape, m: int) -> None:
    spec.check(shape, m)
    if spec.bins is None and m < SMALLEST_SIDE * shape[0] * len(spec.angles):
        raise InputError(f"{m} values are under {SMALLEST_SIDE} bins for each of {len(spec.angles)} angles")


def _even_views(found: list[Arrangement]) -> Arrangement:
    """Every parallel view of an object has the same sum, which tells the angles' axis from the bins'."""
    spreads = [
        float(np.std(sums := way.values.sum(-1), axis=-1).mean() / (np.abs(sums).mean() or 1))
        for way in found
    ]
    best, *others = np.argsort(spreads)
    if others and spreads[others[0]] <= 3 * spreads[best]:
        raise InputError(
            "it is not clear which axis holds the angles; save each image's y flat, view after view"
        )
    return found[int(best)]


def _kspace(spec: sensing.Fourier, shape: Shape, uploads: Sequence[Upload]) -> Expected:
    mask = uploads[0] != 0
    samples, coils = int(mask.sum()), None if spec.coils == "auto" else len(uploads[1]) if uploads[1:] else 1

    def check(m: int) -> None:
        if m % samples or coils not in (None, m // samples):
            raise InputError(
                f"got {m} values, but the mask has {samples} samples for each coil; "
                "check the mask, and set sensing.coils if there are several"
            )

    forms: list[Form] = [
        {"image": None, "coil": coils, "row": shape[1], "column": shape[2]},
        {"image": None, "coil": coils, "reading": samples},
    ]
    return Expected(coils and coils * samples, check, forms, gather=lambda y: _filled(y[..., mask]))


def _filled(samples: Array) -> Array:
    """Coefficients are almost never exactly 0, so many zeros among the sampled ones were not measured."""
    if (share := (samples == 0).mean(axis=-1).max()) > 0.1:
        raise InputError(
            f"{share:.0%} of the sampled entries are 0; all images of a job need the same samples, "
            "and a mask must have its zero frequency where y has"
        )
    return samples


def as_complex(stored: Stored) -> Stored:
    """k-space, which a format without complex numbers holds as a last axis of real and imaginary part."""
    values = stored.array
    if values.dtype.kind == "c":
        return stored
    with stored.source.naming():
        if values.shape[-1] != 2:
            raise InputError(
                "Fourier samples are complex; give both parts, or a last axis that holds the two"
            )
    return stored.changed(
        values[..., :1] + 1j * values[..., 1:], "its last axis taken as real and imaginary part"
    )


def sampled(stored: Stored, grid: Shape) -> Array | None:
    """[H, W]: where any image of a zero-filled array is not 0. None if the array is not on this grid."""
    form = {"image": None, "pattern": None, "row": grid[1], "column": grid[2]}
    found = likeliest(arrangements(stored.array, form))
    return np.asarray((found[0].values != 0).any(axis=(0, 1))) if found else None


def is_centered(y: Array, mask: Array) -> bool:
    """Whether zero frequency is in the middle: an image's spectrum is strongest around it."""
    rows, columns = (np.abs(np.arange(side) / side - 0.5) < 0.25 for side in mask.shape)
    strength = np.abs(y).reshape(-1, int(mask.sum())).mean(axis=0)
    middle, corners = (strength[np.outer(*near)[mask]] for near in [(rows, columns), (~rows, ~columns)])
    return bool(middle.size and (not corners.size or middle.mean() > 1.5 * corners.mean()))


def zero_frequency(spec: sensing.Fourier) -> str:
    return f"zero frequency {'in the middle' if spec.centered else 'at [0, 0]'}"


def _has_table(spec: sensing.Hadamard) -> bool:
    """Whether its patterns' numbers run row by row through the table of coefficients."""
    ordered = spec.order in ("natural", "walsh") or (spec.order is None and spec.indices is not None)
    return ordered and spec.block is None and not spec.split and spec.layout == "chw"


def _table_shape(shape: Shape) -> Shape:
    return shape[0], sensing.padded(shape[1]), sensing.padded(shape[2])


def coefficient_table(
    stored: Stored, spec: sensing.Hadamard, shape: Shape
) -> tuple[Stored, sensing.Hadamard]:
    """In a table of Hadamard coefficients, or a square corner of one, those that are not 0 were measured."""
    table, sides = _table_shape(shape), stored.sides
    if spec.indices is not None or spec.block is not None:
        return stored, spec
    if len(sides) == 2 and sides[0] == sides[1] < max(table[1:]) and sides[0] <= min(table[1:]):
        margins = [(0, side - sides[0]) for side in table[1:]]
        whole = stored.changed(np.pad(stored.array.squeeze(), margins), f"the corner of {times(table[1:])}")
    else:
        whole = stored
    if (shown := sampled(whole, table)) is None:
        return stored, spec
    tabled = spec.model_copy(update={"layout": "chw"})
    with stored.source.naming():
        if not _has_table(tabled):
            raise Unclear(
                f"{times(sides)} may be a table of Hadamard coefficients or several images; "
                "save y as one vector in the order shown",
                order="walsh for a table by sequency, or natural for one by scipy.linalg.hadamard",
                images_in="rows or columns",
            )
        if not shown.any():
            raise InputError("every coefficient is 0")
    return whole, tabled.model_copy(update={"indices": tuple(np.flatnonzero(shown).tolist())})


def is_like_x(stored: Stored, spec: sensing.Sensing, shape: Shape) -> bool:
    """Whether a picture of y has x's units: that of a mask, a blur or a smaller image."""
    if isinstance(spec, sensing.Matrix):
        return spec.block is None and stored.picture is not None and stored.picture.shape[1:] == shape[1:]
    return spec.kind in ("downsample", "convolution", "mask")


def in_image_units(stored: Stored, spec: sensing.Sensing, shape: Shape, pixel_range: Span | None) -> Stored:
    """A picture that the operator made of x has x's channels, and its black and white are x's."""
    if (picture := stored.picture) is None or not is_like_x(stored, spec, shape):
        return stored
    with stored.source.naming():
        stored = fitted(stored, picture, (shape[0], *picture.shape[1:]))
    if picture.white is None or is_in_own_units(picture, pixel_range):
        return stored
    return scaled(stored, picture.white, pixel_range)


def line_integrals(stored: Stored) -> Stored:
    """Raw counts with white and dark fields beside them, as in the Data Exchange layout, by Beer's law."""
    if stored.source.suffix not in containers.READERS:
        return stored
    with stored.source.naming():
        contents = containers.READERS[stored.source.suffix](stored.source)
        if f"{stored.name}_white" not in contents:
            return stored
        view, fields = stored.values.shape[1:], []
        for name in (f"{stored.name}_white", f"{stored.name}_dark"):
            frames = contents[name].load() if name in contents else np.zeros(view)
            if view not in (frames.shape, frames.shape[1:]):
                raise InputError(f"{name} has shape {list(frames.shape)}, but a view has {list(view)}")
            fields.append(frames.reshape(-1, *view).mean(axis=0, dtype=float))
        light, beam = stored.array - fields[1], fields[0] - fields[1]
        if not (light.min() > 0 and beam.min() > 0):
            raise InputError(
                "some counts are not above the dark field; mend them and save −log of the transmission"
            )
    return stored.changed(-np.log(light / beam), "turned into −log((data − dark) / (white − dark))")
