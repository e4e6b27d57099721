"""`genrecon measure`: simulates an instrument."""

import io
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from genrecon.cli import options as common
from genrecon.cli import request_options as request
from genrecon.cli.remote import connect

if TYPE_CHECKING:
    from genrecon.schema.arrays import Array
    from genrecon.schema.base import Shape
    from genrecon.schema.request import Recipe

_SUFFIXES = (".json", ".npy", ".npz", ".mat", ".csv", ".txt")


def measure(
    context: typer.Context,
    pictures: Annotated[
        list[str] | None, typer.Argument(metavar="FILE[:NAME]...", help="Pictures, or arrays of images.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="y as .npy, .npz, .mat, .csv or .txt; or a whole request as .json."),
    ] = None,
    model: request.Model = None,
    shape: request.ImageShape = None,
    m: Annotated[
        int | None, typer.Option("-m", "--m", min=1, help="How many measurements of each image.")
    ] = None,
    ratio: Annotated[float | None, typer.Option(help="In place of -m: measurements for each pixel.")] = None,
    sensing: request.Kind = None,
    matrix_seed: request.MatrixSeed = None,
    matrix: request.MatrixFile = None,
    matrix_variable: request.MatrixVariable = None,
    block: request.Block = None,
    indices: request.Indices = None,
    mask: request.Mask = None,
    kernel: request.Kernel = None,
    coils: request.Coils = None,
    angles: request.Angles = None,
    factor: request.Factor = None,
    order: request.Order = None,
    layout: request.Flattening = None,
    decimal: request.DecimalMark = None,
    noise: request.Noise = None,
    noise_std: request.NoiseStd = 0.0,
    poisson_factor: request.PoissonFactor = None,
    gain: request.Gain = None,
    offset: request.Offset = None,
    noise_seed: Annotated[int | None, typer.Option(min=0, help="Makes the noise repeat.")] = None,
    pixel_range: request.PixelRange = None,
    settings: request.Settings = None,
    truth: Annotated[
        Path | None, typer.Option(help="Also write x as it was measured: .png, .tif or .npy.")
    ] = None,
    patterns: Annotated[
        Path | None, typer.Option(help="Write A's rows as images: .npy, m × C × H × W.")
    ] = None,
    url: common.Url = None,
    api_key: common.ApiKey = None,
    models_dir: common.ModelsDir = common.DEFAULT_MODELS_DIR,
) -> None:
    """Simulate y = A x from pictures, or export A's patterns.

    Pictures keep their size, unless --shape or the model's generator has another.
    """
    import numpy as np

    from genrecon.cli import output, request_fields
    from genrecon.cli.sources import operator_files, source_of
    from genrecon.files.images import read_images
    from genrecon.files.simulation import Instrument, image_shape
    from genrecon.files.source import times
    from genrecon.schema.arrays import write_npy
    from genrecon.schema.base import InputError
    from genrecon.schema.limits import Limits
    from genrecon.schema.result import display_span

    if bool(pictures) != bool(out) or not (pictures or (patterns and not truth)):
        raise InputError("give pictures and --out FILE, or --patterns FILE")
    fields = request_fields.merge({}, context.params)
    files = operator_files(fields, context.params)
    sources = [source_of(picture, context.params, "") for picture in pictures or ()]
    used = [*(source.path for source in sources), *files.paths]
    for path, suffixes in [(out, _SUFFIXES), (truth, output.IMAGE_SUFFIXES), (patterns, (".npy",))]:
        if path is not None:
            output.check(path, suffixes, used)
            used.append(path)
    operator, stored = files.read(), [read_images(source) for source in sources]
    generated = _generated(fields["model"], url, api_key, models_dir)
    size = operator.described().shape or image_shape(
        stored, generated, "block" in operator.sensing, operator.shape()
    )
    limits = Limits()
    instrument = Instrument.of(operator, size, generated, m, ratio, limits)
    if patterns is not None:
        entries = instrument.operator.measure(np.zeros(size)).size * math.prod(size)
        limits.require("max_matrix_entries", entries, "--patterns: m × n", "use fewer")
        output.write(patterns, write_npy(instrument.operator.patterns()))
    if out is None:
        return
    plan, (images, y) = instrument.plan, instrument.measure(stored, noise_seed)
    output.write(out, _encode(y, out.suffix.lower(), plan))
    if size != generated and out.suffix.lower() != ".json":
        typer.echo(f"To reconstruct it, give --shape {times(size).replace(' ×', '')}")
    if truth is not None:
        output.write_images(
            truth,
            images,
            display_span(np.abs(images) if np.iscomplexobj(images) else images, plan.pixel_range),
        )


def _generated(model: str, url: str | None, api_key: str | None, models_dir: Path) -> "Shape | None":
    """The shape of the model's generator, if it has one."""
    if url:
        with connect(url, api_key) as client:
            return client.model(model).shape
    from genrecon.priors.registry import Registry

    return Registry([models_dir]).manifest(model).shape


def _encode(y: "Array", suffix: str, plan: "Recipe") -> bytes:
    import numpy as np

    from genrecon.files.writing import write_mat
    from genrecon.schema.base import InputError

    y, buffer = y[0] if len(y) == 1 else y, io.BytesIO()
    if suffix == ".json":
        fields = plan.on(y).model_dump(mode="json", exclude_unset=True)
        return json.dumps(fields if np.iscomplexobj(y) else fields | {"measurements": y.tolist()}).encode()
    if suffix == ".mat":
        return write_mat({"y": y})
    if suffix == ".npy":
        np.save(buffer, y)
    elif suffix == ".npz":
        np.savez(buffer, y=y)
    elif np.iscomplexobj(y):
        raise InputError("--out: Fourier samples are complex; write .npy, .npz, .mat or .json")
    else:
        np.savetxt(buffer, y, delimiter="," if suffix == ".csv" else " ")
    return buffer.getvalue()
