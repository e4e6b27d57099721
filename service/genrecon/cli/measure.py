"""`genrecon measure`: simulates an instrument."""

import io
import json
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
_ARRAY_SUFFIXES = (".npy", ".npz", ".mat")


def measure(
    pictures: Annotated[list[Path] | None, typer.Argument(help="Picture files, or arrays of images.")] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="y as .npy, .npz, .mat, .csv or .txt; or a whole request as .json."),
    ] = None,
    model: request.Model = None,
    m: Annotated[
        int | None, typer.Option("-m", "--m", min=1, help="How many measurements of each image.")
    ] = None,
    sensing: request.Kind = None,
    matrix_seed: request.MatrixSeed = None,
    matrix: request.MatrixFile = None,
    matrix_variable: request.MatrixVariable = None,
    indices: request.Indices = None,
    factor: request.Factor = None,
    layout: request.Flattening = None,
    noise_std: Annotated[float, typer.Option(help="Adds Gaussian noise of this size, in y's units.")] = 0.0,
    noise_seed: Annotated[int | None, typer.Option(min=0, help="Makes the noise repeat.")] = None,
    pixel_range: request.PixelRange = None,
    settings: request.Settings = None,
    truth: Annotated[Path | None, typer.Option(help="Also write x as it was measured: .png or .npy.")] = None,
    patterns: Annotated[
        Path | None, typer.Option(help="Write A's rows as images: .npy, m × C × H × W.")
    ] = None,
    url: common.Url = None,
    api_key: common.ApiKey = None,
    models_dir: common.ModelsDir = common.DEFAULT_MODELS_DIR,
) -> None:
    """Simulate y = A x from pictures, cut and resized to the model's shape; or export A's patterns."""
    import numpy as np

    from genrecon.cli import output, recipe
    from genrecon.client import InputError, Sensor
    from genrecon.files.pictures import write_png
    from genrecon.schema.arrays import write_npy
    from genrecon.schema.limits import Limits

    if bool(pictures) != bool(out) or not (pictures or (patterns and not truth)):
        raise InputError("give pictures and --out FILE, or --patterns FILE")
    used = [*(pictures or ()), matrix, indices]
    for path, suffixes in [(out, _SUFFIXES), (truth, (".png", ".npy")), (patterns, (".npy",))]:
        if path is not None:
            output.check(path, suffixes, used)
            used.append(path)
    options = {
        "model": model,
        **recipe.operator_fields(sensing, matrix_seed, indices, factor, layout),
        "noise_std": noise_std,
        "pixel_range": pixel_range,
    }
    fields = recipe.merge({}, options, settings)
    shape = _shape(fields["model"], url, api_key, models_dir)
    plan, entries = recipe.complete(fields, shape, matrix, matrix_variable)
    plan = plan.model_copy(update={"pixel_range": plan.pixel_range or (0.0, 1.0)})
    if m is not None and (patterns or plan.sensing.matrix_entries(shape, m)):
        Limits().require("max_matrix_entries", m * int(np.prod(shape)), "-m: m × n", "use fewer measurements")
    if entries is None:
        sensor = Sensor(plan.sensing, shape, m)
    else:
        sensor = Sensor(entries, shape, m, layout=plan.sensing.layout)
    if pictures and out:
        images = np.concatenate([_read_images(path, shape, plan.pixel_range) for path in pictures])
        y = sensor.measure(images, plan.noise_std or 0.0, noise_seed)
        typer.echo(
            f"{sensor.m} measurements of {len(y)} × {list(shape)}; A's fingerprint is {sensor.fingerprint()}"
        )
        output.write(out, _encode(y, out.suffix.lower(), plan))
        if truth is not None:
            as_png = truth.suffix.lower() == ".png"
            output.write(truth, write_png(images, plan.pixel_range) if as_png else write_npy(images))
    if patterns is not None:
        output.write(patterns, write_npy(sensor.patterns()))


def _shape(model: str, url: str | None, api_key: str | None, models_dir: Path) -> "Shape":
    if url:
        with connect(url, api_key) as client:
            return client.model(model).shape
    from genrecon.priors.folder import read_manifest
    from genrecon.priors.registry import Registry

    return read_manifest(Registry([models_dir]).folder(model)).shape


def _read_images(path: Path, shape: "Shape", pixel_range: tuple[float, float]) -> "Array":
    """[N, C, H, W] in `pixel_range`. Pictures and uint8 are scaled to it; other arrays must be in it."""
    import numpy as np

    from genrecon.files.arrays import read_array
    from genrecon.files.pictures import read_picture
    from genrecon.schema.base import InputError

    low, high = pixel_range
    if path.suffix.lower() not in _ARRAY_SUFFIXES:
        return np.asarray(low + (high - low) * read_picture(path, shape)[None].astype(float))
    array = read_array(path, usual=("images", "x"))
    forms = [shape, shape[1:]] if shape[0] == 1 else [shape]
    if array.shape not in forms and array.shape[1:] not in forms:
        raise InputError(
            f"{path}: the shape is {list(array.shape)}; give {list(shape)} or a stack of such images"
        )
    images = low + (high - low) * (array / 255) if array.dtype == "uint8" else array.astype(float)
    slack = 1e-3 * (high - low)
    if not low - slack <= images.min() <= images.max() <= high + slack:
        raise InputError(
            f"{path}: its values run from {array.min():g} to {array.max():g}; give --pixel-range"
        )
    return images.reshape(-1, *shape)


def _encode(y: "Array", suffix: str, plan: "Recipe") -> bytes:
    import numpy as np

    y = y[0] if len(y) == 1 else y
    buffer = io.BytesIO()
    if suffix == ".json":
        fields = plan.model_dump(mode="json", exclude_unset=True)
        buffer.write(json.dumps({**fields, "measurements": y.tolist()}).encode())
    elif suffix == ".npy":
        np.save(buffer, y)
    elif suffix == ".npz":
        np.savez(buffer, y=y)
    elif suffix == ".mat":
        from scipy.io import savemat

        savemat(buffer, {"y": y})
    else:
        np.savetxt(buffer, y, delimiter="," if suffix == ".csv" else " ")
    return buffer.getvalue()
