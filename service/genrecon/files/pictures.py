"""Picture files to arrays and back. Arrays are [C, H, W], with one channel or three."""

import io
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError, Shape

# Pillow knows more, but some of the others (EPS) start an outside program.
FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM")
SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm", ".pnm"}
)
MAX_PIXELS = 64_000_000


def read_picture(
    source: Path | str | bytes,
    shape: Shape,
    *,
    background: float | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Array:
    """A picture as float32 of `shape` in [0, 1]: upright, cut to its centre and resized.

    What is transparent takes the grey level `background`. Left out, that is black behind a light drawing
    and white behind a dark one, so that neither vanishes. An animation gives its first frame.
    """
    if shape[0] not in (1, 3):
        raise InputError(f"a picture has 1 or 3 channels but this model has {shape[0]}; give an array")
    name = "the picture" if isinstance(source, bytes) else str(source)
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS) as file:
            if file.width * file.height > max_pixels:
                raise InputError(
                    f"{name} has {file.width} × {file.height} pixels; shrink it to at most {max_pixels:,}"
                )
            ImageOps.exif_transpose(file, in_place=True)
            if file.mode.startswith(("I", "F")):
                return np.repeat(_fit(_deep_grey(file, name), shape)[None], shape[0], axis=0)
            opaque = _opaque(file, background)
            bands = opaque.convert("L" if shape[0] == 1 else "RGB").split()
            return np.stack([_fit(band, shape, full=255) for band in bands])
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not in a known format; save it as {', '.join(FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, TypeError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _deep_grey(picture: Image.Image, name: str) -> Image.Image:
    """16-bit and floating-point grey, which `convert` would clip at 255."""
    full = 1 if picture.mode == "F" else 65535
    values = np.asarray(picture, dtype=np.float32)
    if not 0 <= values.min() <= values.max() <= full:
        raise InputError(
            f"{name} holds values from {values.min():g} to {values.max():g}; scale them to 0 to {full}"
        )
    return Image.fromarray(values / full)


def _opaque(picture: Image.Image, background: float | None) -> Image.Image:
    if not picture.has_transparency_data:
        return picture
    picture = picture.convert("RGBA")
    if background is None:
        counts = picture.convert("L").histogram(mask=picture.getchannel("A"))
        background = float(np.dot(counts, np.arange(256) - 127.5) < 0)
    behind = Image.new("RGBA", picture.size, (*[round(255 * background)] * 3, 255))
    return Image.alpha_composite(behind, picture)


def _fit(band: Image.Image, shape: Shape, full: int = 1) -> Array:
    fitted = ImageOps.fit(band.convert("F"), (shape[2], shape[1]), Image.Resampling.BICUBIC)
    return np.asarray((np.asarray(fitted) / full).clip(0, 1))


def to_picture(image: Array, pixel_range: tuple[float, float] = (0.0, 1.0), zoom: int = 1) -> Image.Image:
    """One [C, H, W] array as an 8-bit picture, each pixel `zoom` wide. Other than 3 channels are averaged."""
    low, high = pixel_range
    unit = (np.asarray(image, dtype=np.float64) - low) / (high - low)
    unit = unit.transpose(1, 2, 0) if len(unit) == 3 else unit.mean(axis=0)
    levels = np.rint(255 * np.nan_to_num(unit).clip(0, 1)).astype(np.uint8)
    return Image.fromarray(levels.repeat(zoom, axis=0).repeat(zoom, axis=1))


def tile(images: Array, columns: int | None = None, gap: int = 2, fill: float = 0.5) -> Array:
    """[N, C, H, W] as one [C, H', W'] grid, about square unless `columns` is given. One image stays as is."""
    count, channels, height, width = images.shape
    columns = min(count, columns or math.ceil(math.sqrt(count)))
    rows = math.ceil(count / columns)
    grid = np.full((channels, rows * (height + gap) - gap, columns * (width + gap) - gap), fill, np.float32)
    for index, image in enumerate(images):
        top, left = index // columns * (height + gap), index % columns * (width + gap)
        grid[:, top : top + height, left : left + width] = image
    return grid


def write_png(
    images: Array, pixel_range: tuple[float, float] = (0.0, 1.0), columns: int | None = None, zoom: int = 1
) -> bytes:
    """[N, C, H, W] as a PNG file: one image alone, several as a grid with grey gaps."""
    buffer = io.BytesIO()
    to_picture(tile(images, columns, fill=sum(pixel_range) / 2), pixel_range, zoom).save(buffer, "PNG")
    return buffer.getvalue()
