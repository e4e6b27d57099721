"""Picture files to arrays and back. Arrays are [C, H, W], with one channel or three."""

import io
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from genrecon.files.source import Source, Unclear, decoding
from genrecon.files.tiff import read_tiff
from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError, Shape

# Pillow knows more, but some of the others (EPS) start an outside program.
_PILLOW_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "PPM")
SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm", ".pnm"}
)
MAX_PIXELS = 64_000_000
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

Span = tuple[float, float]


@dataclass(frozen=True)
class Pictures:
    """The pages of a file, upright and opaque."""

    values: Array
    """[N, C, H, W] as stored. Colour that is grey everywhere has one channel."""
    white: int | None
    """The largest value of the file's depth; None for floating point."""
    remarks: list[str]

    @property
    def shape(self) -> Shape:
        _, channels, height, width = self.values.shape
        return channels, height, width

    def lie_in(self, span: Span) -> bool:
        """Up to 1% of the span, as filters and rounding leave it."""
        slack = 0.01 * (span[1] - span[0])
        return bool(
            slack > 0 and span[0] - slack <= self.values.min() and self.values.max() <= span[1] + slack
        )

    def levels(self, declared: Span | None = None) -> Span:
        """The stored values of black and white: as `declared`, else those of the file's depth."""
        black, white = declared or (0, self.white or 1)
        if not self.lie_in((black, white)):
            raise Unclear(
                f"it holds values from {self.values.min():g} to {self.values.max():g}; "
                f"scale them to {black:g} to {white:g}",
                pixel_range="LOW HIGH",
            )
        return black, white

    def dimness(self, option: str) -> str | None:
        """A note if the values fill little of their depth, as those of a 12-bit camera in a 16-bit file."""
        if self.white is None or self.white <= 255 or (most := int(self.values.max())) > self.white // 3:
            return None
        return (
            f"the largest value is {most} but white is taken as {self.white}; "
            f"if white is {2 ** max(1, most.bit_length()) - 1}, say so with {option}"
        )

    def fitted(self, shape: Shape) -> Array:
        """[N, *shape] in the stored units: grey or colour, cut to the centre and resized."""
        if shape[0] not in (1, 3):
            raise InputError(f"a picture has 1 or 3 channels but the image has {shape[0]}; give an array")
        values = self.values
        if self.shape[1:] != shape[1:]:
            bands = (Image.fromarray(band.astype(np.float32)) for page in values for band in page)
            resized = [
                np.asarray(ImageOps.fit(band, shape[:0:-1], Image.Resampling.BICUBIC)) for band in bands
            ]
            values = np.reshape(resized, (len(values), -1, *shape[1:]))
        if self.shape[0] > shape[0]:
            values = np.einsum("nchw,c->nhw", values, LUMA)[:, None]
        return np.broadcast_to(values, (len(values), *shape)).astype(np.result_type(values, np.float64))

    def unit(self, shape: Shape, declared: Span | None = None) -> Array:
        """`fitted`, with black at 0 and white at 1."""
        black, white = self.levels(declared)
        return np.asarray(((self.fitted(shape) - black) / (white - black)).clip(0, 1))


def read_picture(
    source: Path | str | bytes,
    shape: Shape | None = None,
    *,
    pixel_range: Span | None = None,
    background: float | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Array:
    """A picture as float32 [C, H, W] in [0, 1]: at its own size, or cut to its centre and resized to `shape`.

    `pixel_range` gives the stored values of black and white, where they are not those of the file's depth.
    """
    if isinstance(source, bytes):
        file = Source(Path("the picture"), content=source, options={})
    else:
        file = Source(Path(source), options={"pixel_range": "pixel_range as "})
    pictures = read_pictures(file, background, max_pixels)
    with file.naming():
        if len(pictures.values) > 1:
            raise InputError(f"it holds {len(pictures.values)} images; save one by itself")
        image = pictures.unit(shape or pictures.shape, pixel_range)[0].astype(np.float32)
    if file.options and pixel_range is None and (note := pictures.dimness("pixel_range")):
        logging.getLogger(__name__).warning("%s: %s", file.path, note)
    return np.asarray(image)


def read_pictures(source: Source, background: float | None = None, max_pixels: int = MAX_PIXELS) -> Pictures:
    """Every page or frame of a file. What is transparent takes the grey level `background`.

    Left out, that is black behind a light drawing and white behind a dark one, so that neither vanishes.
    """
    with source.naming(), source.open() as file, decoding("a picture", "copy or save it again"):
        read = read_tiff if file.read(2) in (b"II", b"MM") else _read_with_pillow
        file.seek(0)
        pages, white, remarks = read(file, max_pixels)
        pages = [_opaque(page, white or 1, background) for page in pages]
        if len({page.shape[:2] for page in pages}) > 1:
            raise InputError("its pages differ in size; save each by itself")
        values = np.stack(np.broadcast_arrays(*pages)).transpose(0, 3, 1, 2)
        return Pictures(values[:, :1] if (values == values[:, :1]).all() else values, white, remarks)


def _read_with_pillow(file: BinaryIO, max_pixels: int) -> tuple[list[Array], int | None, list[str]]:
    try:
        picture = Image.open(file, formats=_PILLOW_FORMATS)
    except UnidentifiedImageError as error:
        raise InputError(f"not in a known format; save it as TIFF, {', '.join(_PILLOW_FORMATS)}") from error
    # The further frames of a camera's JPEG are previews and depth maps.
    count = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)
    if (pixels := count * picture.width * picture.height) > max_pixels:
        raise InputError(f"it has {pixels:,} pixels; shrink it to at most {max_pixels:,}")
    if picture.format == "PNG" and picture.tile[0].args in ("LA;16B", "RGB;16B", "RGBA;16B"):
        # Pillow would keep only the upper 8 bits.
        from imagecodecs import png_decode

        file.seek(0)
        return [png_decode(file.read())], 65535, []
    white = None if picture.mode == "F" else 65535 if picture.mode.startswith("I") else 255
    pages = []
    for _, frame in zip(range(count), ImageSequence.Iterator(picture), strict=False):
        frame = ImageOps.exif_transpose(frame)
        if white == 255:
            mode = "L" if Image.getmodebase(frame.mode) == "L" else "RGB"
            frame = frame.convert(mode + "A" * frame.has_transparency_data)
        pages.append(np.atleast_3d(np.asarray(frame)))
    return pages, white, []


def _opaque(page: Array, white: int, background: float | None) -> Array:
    if page.shape[2] not in (2, 4):
        return page
    colour, alpha = page[..., :-1].copy(), page[..., -1].astype(np.float32) / white
    if background is None:
        background = float(np.vdot(colour.mean(axis=2, dtype=np.float32) - white / 2, alpha) < 0)
    for band in np.moveaxis(colour, 2, 0):
        mixed = alpha * band + (1 - alpha) * (background * white)
        band[...] = mixed if page.dtype.kind == "f" else np.rint(mixed)
    return colour


def to_picture(image: Array, pixel_range: tuple[float, float] = (0.0, 1.0), zoom: int = 1) -> Image.Image:
    """One [C, H, W] array as an 8-bit picture, each pixel `zoom` wide. Other than 3 channels are averaged."""
    low, high = pixel_range
    scaled = np.subtract(image, low, dtype=np.float64)  # The only large copy; the rest is done in place.
    scaled *= 255 / (high - low)
    scaled = scaled.transpose(1, 2, 0) if len(scaled) == 3 else scaled.mean(axis=0)
    levels = np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled), out=scaled).astype(np.uint8)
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
