"""TIFF files of any depth, polarity and number of pages."""

import math
from typing import Any, BinaryIO

import numpy as np

from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError

# For each value of the Orientation tag: whether to transpose, then the steps along rows and columns.
_TURNS = {
    2: (0, 1, -1),
    3: (0, -1, -1),
    4: (0, -1, 1),
    5: (1, 1, 1),
    6: (1, 1, -1),
    7: (1, -1, -1),
    8: (1, -1, 1),
}


def read_tiff(file: BinaryIO, max_pixels: int) -> tuple[list[Array], int | None, list[str]]:
    """Upright pages as [H, W, samples] with any alpha last; the value of white; and remarks."""
    import tifffile

    pages: list[Array] = []
    with tifffile.TiffFile(file) as tiff:
        stacks = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
        # Samples past colour and alpha count as pixels.
        pixels = sum(math.prod(s.shape) // min(4, s.keyframe.samplesperpixel) for s in stacks)
        if pixels > max_pixels:
            raise InputError(f"it has {pixels:,} pixels; shrink it to at most {max_pixels:,}")
        if len({(s.keyframe.dtype, s.keyframe.bitspersample) for s in stacks}) != 1:
            raise InputError("its pages differ in depth; save each by itself")
        for series in stacks:
            values, white, remarks = _samples(series)
            transpose, down, across = _TURNS.get(series.keyframe.tags.valueof("Orientation"), (0, 1, 1))
            pages += list((values.swapaxes(1, 2) if transpose else values)[:, ::down, ::across])
    return pages, white, remarks


def _samples(series: Any) -> tuple[Array, int | None, list[str]]:
    page, axes, values = series.keyframe, series.get_axes(False), series.asarray()
    values, kind = values.reshape(series.get_shape(False)), page.photometric.name
    if axes.endswith("YXS") and values.shape[-1] == 1 and "C" in axes and values.shape[axes.index("C")] == 3:
        # ImageJ and OME keep each colour on a page of its own.
        values, axes, kind = values[..., 0], axes[:-1].replace("C", "S"), "RGB"
    values = np.moveaxis(values, axes.index("S"), -1) if "S" in axes else values[..., None]
    values = values.reshape(
        -1, page.imagelength, page.imagewidth, page.samplesperpixel if kind != "RGB" else values.shape[-1]
    )
    white = None
    if values.dtype.kind in "biu":
        bits = np.max(page.bitspersample) - (values.dtype.kind == "i")
        # Programs that widen a camera's counts to 32 bits do not rescale them.
        white = 2 ** int(16 if bits > 16 and values.max() < 2**16 else bits) - 1
    if values.dtype == bool:
        values = values.astype(np.uint8)
        # tifffile labels a boolean array as white-is-zero without inverting it.
        kind = "MINISBLACK" if kind == "MINISWHITE" and page.is_shaped else kind
    match kind:
        case "PALETTE":
            palette = page.colormap.T
            palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
            return palette[values[..., 0]], 255, []
        case "MINISWHITE" if white or 0 <= values.min() <= values.max() <= 1:
            values = np.concatenate([(white or 1) - values[..., :1], values[..., 1:]], axis=-1)
            return values, white, ["inverted, since the file says that 0 is white"]
        case "SEPARATED" if white and values.shape[-1] == 4:
            light = (white - values).astype(np.float32)
            return np.rint(light[..., :3] * light[..., 3:] / white).astype(values.dtype), white, []
        case "YCBCR" if "JPEG" in page.compression.name:
            return values, white, []
        case "MINISBLACK" | "RGB" | "CFA" | "MASK":
            if values.shape[-1] in (1, 3) or (values.shape[-1] in (2, 4) and any(page.extrasamples)):
                return values, white, []
            # Samples that are neither colour nor alpha are bands, each an image.
            return np.moveaxis(values, -1, 1).reshape(-1, *values.shape[1:3], 1), white, []
    raise InputError(f"its colours are {kind} of type {values.dtype}; save it as grey or RGB")
