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
    from genrecon.files.arrays import Stored
    from genrecon.schema.arrays import Array, Upload
    from genrecon.schema.base import Shape
    from genrecon.schema.request import Recipe
    from genrecon.schema.sensing import Sensing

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
    from genrecon.cli.operator_files import OperatorFiles, require_all, source_of
    from genrecon.client import InputError, Sensor
    from genrecon.files.images import read_images
    from genrecon.files.source import times
    from genrecon.schema.arrays import write_npy
    from genrecon.schema.limits import Limits
    from genrecon.schema.result import display_span

    if bool(pictures) != bool(out) or not (pictures or (patterns and not truth)):
        raise InputError("give pictures and --out FILE, or --patterns FILE")
    fields = request_fields.merge({}, context.params)
    files = OperatorFiles.named_by(fields, context.params)
    sources = [source_of(picture, context.params, "") for picture in pictures or ()]
    used = [*(source.path for source in sources), *files.paths]
    for path, suffixes in [(out, _SUFFIXES), (truth, output.IMAGE_SUFFIXES), (patterns, (".npy",))]:
        if path is not None:
            output.check(path, suffixes, used)
            used.append(path)
    operator, stored = files.read(), [read_images(source) for source in sources]
    generated = _generated(fields["model"], url, api_key, models_dir)
    size = operator.described().shape or _size(
        stored, generated, "block" in operator.sensing, operator.shape()
    )
    plan, uploads = operator.complete(size, generated)
    require_all(plan.sensing, uploads)
    plan = _simulated(plan, uploads, generated)
    m = _count(plan.sensing, size, m, ratio)
    spec = plan.sensing.model_dump() | dict(zip(plan.sensing.uploads(), uploads, strict=True))
    limits, remedy = Limits(), "use fewer measurements, or --block"
    limits.require("max_pixels", size[1] * size[2], "H × W", "give a smaller --shape")
    limits.require("max_measurements", m or 0, "m", "use fewer measurements")
    limits.require("max_matrix_entries", plan.sensing.matrix_entries(size, m or 0), "m × n", remedy)
    sensor = Sensor(spec, size, m)
    if patterns is not None:
        limits.require("max_matrix_entries", sensor.m * math.prod(size), "--patterns: m × n", "use fewer")
        output.write(patterns, write_npy(sensor.patterns()))
    if out is None:
        return
    images = np.concatenate([_images(each, size, plan) for each in stored])
    levels = {name: getattr(plan, name) for name in ("gain", "offset", "poisson_factor")}
    y = sensor.measure(images, plan.noise_std or 0.0, noise_seed, **{k: v for k, v in levels.items() if v})
    typer.echo(
        f"{sensor.m} measurements of {len(y)} × {list(size)}; A's fingerprint is {sensor.fingerprint()}"
    )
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


def _size(stored: list["Stored"], generated: "Shape | None", blocks: bool, shown: "Shape | None") -> "Shape":
    """The generator's shape, unless it makes only a block; else the images' own, else the operator's."""
    from genrecon.files.images import own_shape
    from genrecon.schema.base import InputError

    if generated is not None and not (blocks and stored):
        return generated
    shapes = [own_shape(each) for each in stored] or [shown]
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len({shape[1:] for shape in known}) > 1:
        raise InputError(
            "--shape: the model has no size of its own, and the files show no single one; give C H W"
        )
    return (generated or max(known))[0], known[0][1], known[0][2]


def _simulated(plan: "Recipe", uploads: list["Upload"], generated: "Shape | None") -> "Recipe":
    """With a generator's pixel range and a mask's zero frequency. A simulation leaves nothing to estimate."""
    from genrecon.files.natural import is_centered, zero_frequency
    from genrecon.schema.base import InputError
    from genrecon.schema.sensing import Fourier

    if isinstance(spec := plan.sensing, Fourier) and "centered" not in spec.model_fields_set:
        # A mask is densest where the spectrum is strongest.
        spec = spec.model_copy(update={"centered": is_centered(uploads[0], uploads[0] | True)})
        plan = plan.model_copy(update={"sensing": spec})
        typer.echo(
            f"The mask has {zero_frequency(spec)}; --set sensing.centered=true or false says otherwise"
        )
    for name in ("gain", "offset"):
        if getattr(plan, name) == "auto":
            raise InputError(f"{name}: a simulation needs a number")
    if (plan.noise == "poisson") != (plan.poisson_factor is not None):
        raise InputError("to simulate photon counts give both --noise poisson and --poisson-factor")
    return plan.model_copy(update={"pixel_range": plan.pixel_range or (generated and (0.0, 1.0))})


def _count(spec: "Sensing", shape: "Shape", m: int | None, ratio: float | None) -> int | None:
    """m as given, or from the ratio, rounded for one block. Radon's detector spans the image's diagonal."""
    from genrecon.schema.base import InputError
    from genrecon.schema.sensing import Blockwise, Hadamard, Radon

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


def _images(stored: "Stored", shape: "Shape", plan: "Recipe") -> "Array":
    from genrecon.cli.assemble import note_dimness
    from genrecon.files.images import as_images, is_in_own_units
    from genrecon.files.source import counted, times

    images = as_images(stored, shape, plan.pixel_range)
    typer.echo(images.described(f"{counted(len(images.array), 'image')} of {times(shape)}"))
    if stored.picture and not is_in_own_units(stored.picture, plan.pixel_range):
        note_dimness(stored)
    return images.array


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
