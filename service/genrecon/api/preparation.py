"""The work behind the page: from a user's files to a request, and from a request to its linear estimate."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from genrecon.api import samples
from genrecon.files.arrays import Stored
from genrecon.files.assemble import assemble
from genrecon.files.images import read_images
from genrecon.files.measurements import read_measurements
from genrecon.files.operator_files import Fields, Operator, OperatorFiles
from genrecon.files.pictures import write_png
from genrecon.files.simulation import Instrument, image_shape
from genrecon.files.source import Decimal, Orientation, Source
from genrecon.operators import build
from genrecon.operators.least_squares import least_squares
from genrecon.schema.arrays import Array, Upload, write_upload
from genrecon.schema.base import Contract, InputError, Positive, Shape, Side
from genrecon.schema.limits import Limits, check
from genrecon.schema.manifest import Manifest
from genrecon.schema.request import Request
from genrecon.schema.result import Report, display_span

# Of a job with many images, only the first get a picture.
MOST_PICTURES, MOST_PIXELS = 32, 2**22


class File(Contract):
    model_config = ConfigDict(val_json_bytes="base64", ser_json_bytes="base64")

    name: Annotated[str, Field(min_length=1, max_length=255)]
    """Its ending gives the format."""
    content: bytes
    """In base64."""
    variable: Annotated[str, Field(max_length=255)] | None = None
    """The array or column to read, where there are several."""


class Preparation(Contract):
    request: dict[str, Any]
    """A request's fields, less the measurements and whatever the files stand for."""
    measurements: File | None = None
    picture: File | None = None
    """In place of `measurements`: an image to measure."""
    arrays: dict[Literal["id", "mask", "indices", "kernel", "coils", "angles"], File] = Field({})
    """The files that stand for fields of `sensing`."""
    images_in: Orientation | None = None
    decimal: Decimal | None = None
    m: Annotated[int, Field(strict=True, ge=1, lt=2**31)] | None = None
    """This field and the following concern a picture."""
    ratio: Positive | None = None
    """In place of m: measurements for each pixel. Under `fourier` with no mask, the share of rows."""
    blur: Annotated[float, Field(gt=0, le=64)] | None = None
    """Under `convolution` with no kernel: a Gaussian's standard deviation, in pixels."""
    longest_side: Side | None = None
    grey: bool = False
    as_digit: bool = False
    """Makes the picture light on black, and sizes and centres its strokes as MNIST does."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.measurements is None) == (self.picture is None):
            raise InputError("give either measurements or picture")
        if not isinstance(self.request.get("model"), str) or not isinstance(
            self.request.get("sensing"), dict
        ):
            raise InputError("request must have a model and a sensing")
        return self

    def source(self, file: File) -> Source:
        return Source(Path(file.name), file.variable, self.decimal, file.content)


class Picture(Report):
    model_config = ConfigDict(ser_json_bytes="base64")

    png: bytes
    """In base64."""
    black: float
    white: float
    """The values at the ends of the picture's range."""


class Prepared(Report):
    request: dict[str, Any]
    """The body for POST /reconstruct. The arrays that it names have been stored."""
    remarks: list[str]
    """What was read, and what was assumed."""
    truth: list[Picture]
    """The first images as they were measured, if a picture was given."""


def prepare(asked: Preparation, manifest: Manifest, limits: Limits) -> tuple[Prepared, list[bytes]]:
    """The request, and the files to store for it."""
    remarks: list[str] = []
    sources = {str(field): asked.source(file) for field, file in asked.arrays.items()}
    # A file takes the place of an id, and its field implies the kind of operator.
    fields = asked.request | {"sensing": asked.request["sensing"] | dict.fromkeys(sources, "")}
    files, truth = OperatorFiles(fields, sources, remarks.append), []
    if asked.measurements is not None:
        y = read_measurements(asked.source(asked.measurements))
        request, uploads = assemble(y, files.read(y), manifest.shape, asked.images_in)
    else:
        request, uploads, images = _simulate(asked, files, manifest.shape, limits)
        truth = _pictures(np.abs(images) if np.iscomplexobj(images) else images, request.pixel_range)
    check(request.resolved(manifest), manifest, limits)
    body = request.model_dump(mode="json", exclude_unset=True)
    return Prepared(request=body, remarks=remarks, truth=truth), list(map(write_upload, uploads))


def _simulate(
    asked: Preparation, files: OperatorFiles, generated: Shape | None, limits: Limits
) -> tuple[Request, list[Upload], Array]:
    assert asked.picture is not None
    stored, sensing, ratio = read_images(asked.source(asked.picture)), files.fields["sensing"], asked.ratio
    if asked.as_digit:
        stored = samples.as_digit(stored)
    if stored.picture and stored.picture.white:
        files.fields.setdefault("pixel_range", (0, 1))
    files.fields.setdefault("noise_std", 0)
    if made := _built_in(asked, sensing):
        sensing[made] = ""
    operator = files.read()
    shape = operator.described().shape or _shape(asked, stored, operator, generated)
    limits.require("max_pixels", shape[1] * shape[2], "H × W", "give a smaller longest_side")
    if made:
        array = (
            samples.gaussian_blur(asked.blur or 0) if made == "kernel" else samples.rows(shape, ratio or 0)
        )
        sample = Stored(Source(Path(f"the built-in {made}")), array)
        operator, ratio = replace(operator, arrays=operator.arrays | {made: sample}), None
    instrument = Instrument.of(operator, shape, generated, asked.m, ratio, limits)
    images, y = instrument.measure([stored])
    return instrument.plan.on(y), instrument.uploads, images


def _built_in(asked: Preparation, sensing: Fields) -> str | None:
    """The field of `sensing` whose array is made here, since no file gives it."""
    if sensing.get("kind") == "convolution" and asked.blur and "kernel" not in sensing:
        return "kernel"
    return "mask" if sensing.get("kind") == "fourier" and asked.ratio and "mask" not in sensing else None


def _shape(asked: Preparation, stored: Stored, operator: Operator, generated: Shape | None) -> Shape:
    """The picture's own, as far as the model, the operator and the options allow."""
    sensing = operator.sensing
    channels, *sides = shape = image_shape([stored], generated, "block" in sensing, None)
    if shape == generated:
        return shape
    scale = min(1, (asked.longest_side or max(sides)) / max(sides))
    step = factor if isinstance(factor := sensing.get("factor"), int) and factor > 0 else 1
    height, width = (max(1, round(side * scale) // step) * step for side in sides)
    grey = generated is None and (asked.grey or sensing["kind"] == "fourier")
    return 1 if grey else channels, *(operator.shape() or (1, height, width))[1:]


def linear_estimates(request: Request, uploads: list[Upload]) -> list[Picture]:
    """Of the first images of a resolved request."""
    shape, spec = request.image_shape, request.sensing
    # Coil maps that are found from the data belong to one image.
    y = request.measurements[: 1 if getattr(spec, "coils", None) == "auto" else _shown(shape)]
    gain = request.gain if isinstance(request.gain, float) else 1.0
    offset = request.offset if isinstance(request.offset, float) else 0.0
    operator = build(spec, shape, y.shape[1], *uploads, readings=y[0])
    images = least_squares(operator, (y - offset) / gain, (request.noise_std or 0) / gain)
    return _pictures(images, None if request.gain == "auto" else request.pixel_range)


def _shown(shape: tuple[int, ...]) -> int:
    return max(1, min(MOST_PICTURES, MOST_PIXELS // (shape[-2] * shape[-1])))


def _pictures(images: Array, pixel_range: tuple[float, float] | None) -> list[Picture]:
    black, white = display_span(images, pixel_range)
    return [
        Picture(png=write_png(image[None], (black, white)), black=black, white=white)
        for image in images[: _shown(images.shape)]
    ]
