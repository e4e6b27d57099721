"""`genrecon reconstruct`: one job, in this process or on a server."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from genrecon.cli import options as common
from genrecon.cli import request_options as request
from genrecon.cli.remote import connect, fail

if TYPE_CHECKING:
    from genrecon.schema.arrays import Array
    from genrecon.schema.base import Shape
    from genrecon.schema.request import Request
    from genrecon.schema.result import Result

    Prepare = Callable[[Shape], tuple[Request, Array | None]]

_SAMPLING = "Sampling"


def reconstruct(
    measurements: Annotated[Path, typer.Argument(help="y: .npy, .npz, .mat, .json, CSV or text.")],
    out: request.Out,
    model: request.Model = None,
    sensing: request.Kind = None,
    matrix_seed: request.MatrixSeed = None,
    matrix: request.MatrixFile = None,
    matrix_variable: request.MatrixVariable = None,
    indices: request.Indices = None,
    factor: request.Factor = None,
    layout: request.Flattening = None,
    variable: Annotated[str | None, typer.Option(help="y's name, among several arrays or columns.")] = None,
    images_in: Annotated[
        request.Orientation | None, typer.Option(help="How a table holds several y.")
    ] = None,
    noise_std: Annotated[
        float | None, typer.Option(help="In y's units: 0 if exact; estimated if left out.")
    ] = None,
    pixel_range: request.PixelRange = None,
    sampler: Annotated[
        str | None, typer.Option(help="cs-sgld if left out.", rich_help_panel=_SAMPLING)
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Of each chain.", rich_help_panel=_SAMPLING)] = None,
    chains: Annotated[int | None, typer.Option(help="For each image.", rich_help_panel=_SAMPLING)] = None,
    refine: Annotated[str | None, typer.Option(help="auto or none.", rich_help_panel=_SAMPLING)] = None,
    seed: Annotated[int | None, typer.Option(help="Of the chains.", rich_help_panel=_SAMPLING)] = None,
    settings: request.Settings = None,
    like: Annotated[
        Path | None, typer.Option(help="Start from a request's .json or a result's .npz.")
    ] = None,
    url: common.Url = None,
    api_key: common.ApiKey = None,
    device: common.Device = "auto",
    models_dir: common.ModelsDir = common.DEFAULT_MODELS_DIR,
) -> None:
    """Recover images from a file of measurements: in this process, or on the server that --url names."""
    from genrecon.cli import output, recipe
    from genrecon.files.arrays import read_measurements

    output.check_results(out, [measurements, matrix, indices, like])
    options = {
        "model": model,
        **recipe.operator_fields(sensing, matrix_seed, indices, factor, layout),
        "noise_std": noise_std,
        "pixel_range": pixel_range,
        "sampler.name": sampler,
        "sampler.steps": steps,
        "sampler.chains": chains,
        "refine": refine,
        "seed": seed,
    }
    saved = recipe.saved_fields(like) if like else recipe.fields_beside(measurements)
    fields = recipe.merge(saved, options, settings)

    def prepare(shape: "Shape") -> tuple["Request", "Array | None"]:
        plan, entries = recipe.complete(fields, shape, matrix, matrix_variable)
        m = plan.sensing.implied_m(shape) if entries is None else len(entries)
        return plan.on(read_measurements(measurements, variable, m=m, images_in=images_in)), entries

    if url:
        result = _on_server(url, api_key, fields["model"], prepare)
    else:
        result = _here(models_dir, device, fields["model"], prepare)
    output.write_result(out, result)


def _on_server(url: str, api_key: str | None, model: str, prepare: "Prepare") -> "Result":
    with connect(url, api_key) as client:
        job, matrix = prepare(client.model(model).shape)
        if matrix is not None:
            client.upload(matrix)
        submission = client.submit(**dict(job))
        # With the id, `genrecon jobs result` gets the result even if this command does not.
        typer.echo(f"job {submission.id}", err=True)
        try:
            return submission.result(progress=True)
        except KeyboardInterrupt:
            typer.echo(f"job {submission.id}: {submission.cancel().status}", err=True)
            raise


def _here(models_dir: Path, device: str, model: str, prepare: "Prepare") -> "Result":
    from genrecon.client.progress import progress_bar
    from genrecon.engine import Engine, FatalDeviceError, JobError
    from genrecon.priors.registry import Registry

    registry = Registry([models_dir])
    job, matrix = prepare(registry.load(model).manifest.shape)
    engine = Engine(registry, device)
    try:
        with progress_bar() as show:
            result = engine.reconstruct(
                job,
                *([] if matrix is None else [matrix]),
                on_progress=lambda now: show("running", now.fraction, now.loss),
            )
            show("succeeded", 1, None)
        return result
    except (JobError, FatalDeviceError) as error:
        fail(error)
    finally:
        engine.close()
