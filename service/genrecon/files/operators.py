"""The arrays that describe an operator: matrices and stacks of patterns, masks, kernels, coils and angles."""

import math
from collections.abc import Sequence

import numpy as np

from genrecon.files.arrays import Stored
from genrecon.files.axes import Form, arrangements, documented, image_form, likeliest, only
from genrecon.files.source import times
from genrecon.operators.base import positions
from genrecon.schema.base import InputError, Shape
from genrecon.schema.sensing import Layout

# The names under which a file of several arrays is searched for each field of `sensing`.
USUAL_NAMES = {
    "id": ("a", "matrix", "phi", "patterns"),
    "mask": ("mask",),
    "indices": ("indices", "mask"),
    "kernel": ("kernel", "psf"),
    "coils": ("coils", "maps", "sens", "sensitivities"),
    "angles": ("angles", "theta"),
}


def is_stack(stored: Stored) -> bool:
    """Whether a matrix is stored as patterns with rows and columns, which fixes the pixels' places."""
    return len(stored.sides) > 2


def as_matrix(stored: Stored, blocks: Sequence[Shape]) -> Stored:
    """m × n, from m × n, n × m or a stack of patterns. A pattern has one of the shapes of `blocks`."""
    if stored.picture is not None and (white := stored.picture.white) and stored.array.max() > 1:
        stored = stored.changed(stored.array / white, f"0 to {white} taken as 0 to 1")
    with stored.source.naming():
        for block in blocks:
            if is_stack(stored):
                if found := likeliest(arrangements(stored.array, image_form(block, "pattern"))):
                    way = only(found)
                    return stored.changed(way.values.reshape(len(way.values), -1), way.remark)
                continue
            values = stored.values if stored.values.ndim == 2 else np.atleast_2d(stored.array.squeeze())
            values = values if isinstance(values, np.ndarray) else values.tocsr()
            if values.shape[1] == math.prod(block):
                return stored.changed(values)
            if values.shape[0] == math.prod(block):
                return stored.changed(values.T, "stored as pixel × pattern")
        raise InputError(
            f"the shape is {list(stored.values.shape)}; give m × {math.prod(blocks[0])}, one flattened "
            f"pattern a row, or a stack of patterns of {times(blocks[0][blocks[0][0] == 1 :])}"
        )


def _shaped(stored: Stored, forms: Sequence[Form], wanted: str) -> Stored:
    found = likeliest([way for form in forms for way in arrangements(stored.array, form)])
    if not found:
        raise InputError(f"the shape is {list(stored.values.shape)}; give {wanted}")
    way = documented(found)
    return stored.changed(way.values, "" if way.as_stored else way.remark)


def _require_settled(stored: Stored) -> None:
    """Refuses a first line that may be a heading, except the single 0 with which such lists often begin."""
    if stored.table and stored.table.doubt:
        first, *others = stored.array.ravel()
        if len(stored.sides) > 1 or first != 0 or 0 in others:
            with stored.source.naming():
                raise InputError(stored.table.doubt[1])


def is_mask(stored: Stored) -> bool:
    """Whether a file of positions holds 0 and 1 for each pixel instead."""
    return len(stored.sides) > 1 or (stored.array.size > 2 and bool(np.isin(stored.array, (0, 1, 255)).all()))


def as_mask(stored: Stored, shape: Shape, layout: Layout = "chw") -> Stored:
    """[C, H, W], true where the file is not 0. One plane serves all channels; a vector runs in `layout`."""
    with stored.source.naming():
        levels = np.unique(stored.array[stored.array != 0])
        if len(levels) != 1 or levels.real.min() <= 0:
            raise InputError(
                f"a mask holds 0 and one value above it, but this has {len(levels)} other values; "
                "save it as 0 and 1, in a format without loss"
            )
        if stored.sides == (math.prod(shape),):
            stored = stored.changed(stored.array.ravel()[np.argsort(positions(shape, layout))].reshape(shape))
        forms = [{"channel": channels, "row": shape[1], "column": shape[2]} for channels in {1, shape[0]}]
        stored = _shaped(stored, forms, f"a mask of {times(shape[1:])}")
        mask = np.broadcast_to(stored.array != 0, shape)
        return stored.changed(mask, f"{mask.sum()} of {mask.size} are sampled")


def as_indices(stored: Stored) -> Stored:
    _require_settled(stored)
    values = stored.array.ravel()
    with stored.source.naming():
        if is_mask(stored) or values.dtype.kind == "c" or (values != np.round(values)).any():
            raise InputError("give one list of whole numbers; numpy.flatnonzero makes it from a mask")
    return stored.changed(values.astype(np.int64), "counted from 0")


def as_kernel(stored: Stored, channels: int) -> Stored:
    """[1 or C, h, w]. A picture has no scale of its own, so it is made to sum to 1."""
    if (picture := stored.picture) is not None and len(picture.values) == 1:
        kernel = picture.fitted((min(channels, picture.shape[0]), *picture.shape[1:]))[0]
        if picture.white is None:
            return stored.changed(kernel)
        return stored.changed(kernel / kernel.sum((1, 2), keepdims=True).clip(min=1), "scaled to sum to 1")
    _require_settled(stored)
    if stored.values.ndim <= 2:
        return stored.changed(np.atleast_2d(stored.array))
    with stored.source.naming():
        forms = [{"channel": count, "row": None, "column": None} for count in {1, channels}]
        return _shaped(stored, forms, f"h × w or {channels} × h × w")


def as_coils(stored: Stored, shape: Shape) -> Stored:
    with stored.source.naming():
        form = {"map": None, "row": shape[1], "column": shape[2]}
        return _shaped(stored, [form], f"coils × {times(shape[1:])}")


def as_angles(stored: Stored) -> Stored:
    """In degrees. Views that all lie within 2π of 0 are taken as radians: no scan spans only 6 degrees."""
    _require_settled(stored)
    angles = stored.array.ravel().astype(float)
    with stored.source.naming():
        if len(stored.sides) > 1:
            raise InputError(f"the shape is {list(stored.values.shape)}; give one list of angles")
    if len(angles) > 2 and np.abs(angles).max() < 2 * math.pi + 0.01 and (angles != np.round(angles)).any():
        stored, angles = stored.changed(angles, "turned from radians into degrees"), np.degrees(angles)
    return stored.changed(angles, f"from {angles[0]:g}° to {angles[-1]:g}°")
