"""`genrecon models`: list the models, and add your own."""

import json
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from genrecon.cli.model_options import Description, PixelRange, Replace, Variable, announce, parse_size
from genrecon.cli.options import ApiKey, ModelsDir, Url
from genrecon.cli.remote import connect
from genrecon.schema.places import DEFAULT_MODELS_DIR

if TYPE_CHECKING:
    from genrecon.schema.job import ModelInfo
    from genrecon.schema.manifest import Manifest

app = typer.Typer()


@app.callback(invoke_without_command=True)
def list_models(
    context: typer.Context,
    url: Url = None,
    api_key: ApiKey = None,
    models_dir: ModelsDir = DEFAULT_MODELS_DIR,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the models on this machine, or those of the server at --url; or import one."""
    if context.invoked_subcommand is not None:
        sources = map(context.get_parameter_source, context.params)
        if any(source is not None and source.name == "COMMANDLINE" for source in sources):
            raise typer.BadParameter(f"put the options after `{context.invoked_subcommand}`")
        return
    models: Sequence[Manifest | ModelInfo]
    if url is None:
        from genrecon.priors.registry import Registry

        models = Registry([models_dir]).manifests()
    else:
        with connect(url, api_key) as client:
            models = client.models()
    if as_json:
        typer.echo(json.dumps([model.model_dump(mode="json") for model in models], indent=2))
        return
    rows: list[tuple[str, ...]] = [("name", "shape", "latent", "description")]
    for model in models:
        cells = (
            model.name,
            "x".join(map(str, model.shape or ["any"])),
            str(model.latent or "-"),
            model.description,
        )
        # A stranger's description must not steer the terminal.
        rows.append(tuple("".join(c if c.isprintable() else " " for c in cell) for cell in cells))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [rows[0], *sorted(rows[1:])]:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())


app.command("list", help="The same as `genrecon models`.")(list_models)


@app.command("import")
def import_model(
    source: Annotated[
        str,
        typer.Argument(
            help="A DCGAN's state dict, a torch.export .pt2 archive, or the folder or hf:OWNER/REPO of a"
            " model or a diffusers pipeline."
        ),
    ],
    name: Annotated[
        str | None, typer.Option(help="What requests will call it. Left out: the source's name.")
    ] = None,
    images: Annotated[
        str | None,
        typer.Option(help="Real images to measure the network on: whatever `genrecon train` takes."),
    ] = None,
    variable: Variable = None,
    pixel_range: PixelRange = None,
    output_range: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="BLACK WHITE", help="Of the generator's outputs. Asked for if it is in doubt."),
    ] = None,
    key: Annotated[
        str | None, typer.Option(help="The generator's entry or key prefix in the checkpoint.")
    ] = None,
    size: Annotated[
        str | None, typer.Option(help="SIDE or HEIGHTxWIDTH that a DCGAN's images are cut to.")
    ] = None,
    sigmoid: Annotated[
        bool, typer.Option("--sigmoid", help="The DCGAN ends in a sigmoid, not tanh.")
    ] = False,
    shape: Annotated[
        tuple[int, int, int] | None,
        typer.Option(metavar="C H W", help="Of an archive's images, if they are flat."),
    ] = None,
    latents: Annotated[
        Literal["normal", "uniform"] | None,
        typer.Option(help="As drawn in training: standard normal (the default), or uniform on -1 to 1."),
    ] = None,
    batch_norm: Annotated[
        Literal["keep", "measure"] | None,
        typer.Option(
            help="BatchNorm's statistics. Left out: they are checked, and measured if there are none."
        ),
    ] = None,
    model_error: Annotated[float | None, typer.Option(help="In place of --images, if you know it.")] = None,
    denoiser: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Copy the denoiser of a model of such images.")
    ] = None,
    description: Description = "",
    replace: Replace = False,
    models_dir: ModelsDir = DEFAULT_MODELS_DIR,
) -> None:
    """Check a network and add it to the models on this machine. Running workers pick it up."""
    given = {
        "images": images,
        "variable": variable,
        "pixel_range": pixel_range,
        "output_range": output_range,
        "key": key,
        "size": parse_size(size),
        "sigmoid": sigmoid or None,
        "shape": shape,
        "latents": latents,
        "batch_norm": batch_norm,
        "model_error": model_error,
        "denoiser": denoiser,
        "description": description or None,
    }
    options: dict[str, Any] = {option: value for option, value in given.items() if value is not None}
    from genrecon.priors.hub import PREFIX, find_pipeline
    from genrecon.training.denoisers.diffusion import import_pipeline
    from genrecon.training.importing import import_file
    from genrecon.training.publish import Target, copy_model

    if pipeline := find_pipeline(source):
        _refuse_options(options.keys() - {"images", "variable", "pixel_range", "description"}, "a pipeline")
        # The card may be published, so it does not hold a whole path.
        origin = source if source.startswith(PREFIX) else pipeline.absolute().name
        target = Target(name or Path(origin.partition("@")[0]).name, models_dir, replace)
        announce(import_pipeline(pipeline, target, origin=origin, **options))
        return
    if source.startswith(PREFIX) or Path(source).is_dir():
        _refuse_options(options.keys(), "a finished model")
        announce(copy_model(source, name, models_dir, replace=replace))
        return
    ask = _ask_range if _on_terminal() else None
    announce(
        import_file(
            source, name or Path(source).stem, models_dir=models_dir, replace=replace, ask=ask, **options
        )
    )


def _refuse_options(options: Collection[str], source: str) -> None:
    if options:
        unused = ", ".join(f"--{option.replace('_', '-')}" for option in sorted(options))
        raise typer.BadParameter(f"{source} is taken as it is; leave out {unused}")


def _on_terminal() -> bool:
    return sys.stdin.isatty()


def _ask_range(seen: str) -> tuple[float, float]:
    typer.echo(f"The output range is in doubt: {seen}.")
    return typer.prompt("Black in training was", type=float), typer.prompt("White was", type=float)
