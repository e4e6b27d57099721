"""`genrecon reconstruct`: one job, in this process or on a server."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from genrecon.cli import options as common
from genrecon.cli import request_options as request
from genrecon.cli.remote import connect, fail

if TYPE_CHECKING:
    from genrecon.schema.arrays import Upload
    from genrecon.schema.base import Shape
    from genrecon.schema.request import Request
    from genrecon.schema.result import Result

    Prepare = Callable[[Shape | None], tuple[Request, list[Upload]]]


def _solving(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Solving")


def reconstruct(
    context: typer.Context,
    measurements: Annotated[
        str, typer.Argument(metavar="FILE[:NAME]", help="y: an array file, a table or a picture.")
    ],
    out: request.Out,
    model: request.Model = None,
    shape: request.ImageShape = None,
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
    variable: Annotated[
        str | None, typer.Option(help="y's name among several arrays; a column's heading or number from 1.")
    ] = None,
    images_in: Annotated[
        request.Orientation | None, typer.Option(help="How a table holds several y.")
    ] = None,
    decimal: request.DecimalMark = None,
    noise: request.Noise = None,
    noise_std: request.NoiseStd = None,
    poisson_factor: request.PoissonFactor = None,
    gain: request.Gain = None,
    offset: request.Offset = None,
    pixel_range: request.PixelRange = None,
    effort: Annotated[Literal["fast", "normal", "best"] | None, _solving("Time against quality.")] = None,
    sampler: Annotated[str | None, _solving("cs-sgld under a generator, else annealed-langevin.")] = None,
    steps: Annotated[int | None, _solving("Of each chain.")] = None,
    chains: Annotated[int | None, _solving("For each image.")] = None,
    refine: Annotated[str | None, _solving("auto, none, or a method's name.")] = None,
    seed: Annotated[int | None, _solving("Of the chains.")] = None,
    settings: request.Settings = None,
    like: Annotated[
        Path | None, typer.Option(help="Start from a request's .json or a result's .npz.")
    ] = None,
    url: common.Url = None,
    api_key: common.ApiKey = None,
    device: common.Device = "auto",
    models_dir: common.ModelsDir = common.DEFAULT_MODELS_DIR,
) -> None:
    """Recover images from a file of measurements: in this process, or on the server that --url names.

    Noise that is not declared is estimated.
    """
    from genrecon.cli import output, request_fields
    from genrecon.cli.sources import operator_files, source_of
    from genrecon.files.assemble import assemble
    from genrecon.files.measurements import read_measurements

    source = source_of(measurements, context.params)
    source = source if variable is None else replace(source, variable=variable)
    saved = request_fields.saved_fields(like) if like else request_fields.fields_beside(source.path)
    # The options that set a field of the request are read from the context, by the table `FIELDS`.
    fields = request_fields.merge(saved, context.params)
    files = operator_files(fields, context.params)
    output.check_results(out, [source.path, like, *files.paths])
    y = read_measurements(source)
    operator = files.read(y)

    def prepare(generated: "Shape | None") -> tuple["Request", list["Upload"]]:
        return assemble(y, operator, generated, images_in)

    if url:
        result = _on_server(url, api_key, fields["model"], prepare)
    else:
        result = _here(models_dir, device, fields["model"], prepare)
    output.write_result(out, result)


def _on_server(url: str, api_key: str | None, model: str, prepare: "Prepare") -> "Result":
    with connect(url, api_key) as client:
        job, uploads = prepare(client.model(model).shape)
        for array in uploads:
            client.upload(array)
        submission = client.submit(**{name: getattr(job, name) for name in job.model_fields_set})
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
    from genrecon.files.operator_files import require_all
    from genrecon.priors.registry import Registry

    registry = Registry([models_dir])
    job, uploads = prepare(registry.manifest(model).shape)
    require_all(job.sensing, uploads)
    engine = Engine(registry, device)
    try:
        with progress_bar() as show:
            result = engine.reconstruct(
                job, *uploads, on_progress=lambda now: show("running", now.fraction, now.loss)
            )
            show("succeeded", 1, None)
        return result
    except (JobError, FatalDeviceError) as error:
        fail(error)
    finally:
        engine.close()
