"""`genrecon train`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from genrecon.cli.model_options import Description, PixelRange, Replace, Variable, announce, parse_size
from genrecon.cli.options import Device, ModelsDir
from genrecon.schema.places import DEFAULT_DOWNLOADS, DEFAULT_MODELS_DIR

if TYPE_CHECKING:
    from genrecon.training.loop import OnProgress


def _tuning(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Training (what is left out suits the device)")


def train(
    data: Annotated[
        str, typer.Argument(help="A folder of pictures, a .npy, .npz or IDX file, or torchvision:NAME.")
    ],
    name: Annotated[str, typer.Option(help="What requests will call the model.")],
    size: Annotated[
        str | None, typer.Option(help="SIDE or HEIGHTxWIDTH. Left out: the images' own, up to 64.")
    ] = None,
    colour: Annotated[
        bool | None, typer.Option("--colour/--grey", help="Left out: as the images are.")
    ] = None,
    variable: Variable = None,
    pixel_range: PixelRange = None,
    description: Description = "",
    kind: Annotated[
        Literal["vae", "dcgan"], _tuning("A VAE reconstructs better; a DCGAN draws better.")
    ] = "vae",
    latent: Annotated[int | None, _tuning("The number of latents.")] = None,
    width: Annotated[int | None, _tuning("Channels of the generator's last hidden layer.")] = None,
    critic_width: Annotated[int | None, _tuning("The same, of the encoder or discriminator.")] = None,
    steps: Annotated[int | None, _tuning("Of the generator.")] = None,
    batch: Annotated[int | None, _tuning("Images in each step of the generator.")] = None,
    vae_noise: Annotated[float | None, _tuning("The detail, on [-1, 1], that a VAE may ignore.")] = None,
    denoiser_width: Annotated[int | None, _tuning("Channels of the denoiser's first layer.")] = None,
    denoiser_steps: Annotated[int | None, _tuning("0 leaves the denoiser out.")] = None,
    denoiser_batch: Annotated[int | None, _tuning("Images in each step of the denoiser.")] = None,
    flip: Annotated[bool, _tuning("Also train on mirror images.")] = False,
    seed: Annotated[int, _tuning("Of the weights, the batches and the held-out images.")] = 0,
    restart: Annotated[bool, typer.Option("--restart", help="Discard an unfinished run.")] = False,
    replace: Replace = False,
    downloads: Annotated[
        Path, typer.Option(envvar="GENRECON_DOWNLOADS", help="Where torchvision keeps its data sets.")
    ] = DEFAULT_DOWNLOADS,
    device: Device = "auto",
    models_dir: ModelsDir = DEFAULT_MODELS_DIR,
) -> None:
    """Make a model from your images. After an interruption, the same command goes on where it stopped."""
    wanted = parse_size(size)
    from genrecon.engine.device import choose_device
    from genrecon.training.images import load_images
    from genrecon.training.publish import Target
    from genrecon.training.settings import Settings
    from genrecon.training.train import train as train_model

    chosen = choose_device(device)
    target = Target(name, models_dir, replace)
    target.check()
    typer.echo(f"Reading {data}", err=True)
    images = load_images(
        data,
        size=wanted,
        channels=None if colour is None else 3 if colour else 1,
        pixel_range=pixel_range,
        variable=variable,
        downloads=downloads,
    )
    settings = Settings.choose(
        gpu=chosen.type == "cuda",
        channels=images.shape[1],
        kind=kind,
        latent=latent,
        width=width,
        critic_width=critic_width,
        steps=steps,
        batch=batch,
        vae_noise=vae_noise,
        denoiser_width=denoiser_width,
        denoiser_steps=denoiser_steps,
        denoiser_batch=denoiser_batch,
        flip=flip,
        seed=seed,
    )
    shape = " × ".join(map(str, images.shape[1:]))
    typer.echo(f"Training on {len(images):,} images of {shape}, on {chosen}: {settings.options()}", err=True)
    try:
        with _progress() as on_progress:
            added = train_model(
                images,
                target,
                settings,
                device=chosen,
                # The card may be published, so it does not hold the whole path.
                data=Path(data).absolute().name,
                description=description,
                restart=restart,
                on_progress=on_progress,
            )
    except KeyboardInterrupt:
        typer.echo("Interrupted. Run the same command to go on from the last checkpoint.", err=True)
        raise typer.Exit(130) from None
    announce(added)


@contextmanager
def _progress() -> Iterator["OnProgress"]:
    """Bars on a terminal; in a log, a line every ten seconds."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TaskID, TextColumn

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[loss]}"))
    stages: dict[str, TaskID] = {}
    printed = 0.0

    def report(stage: str, done: int, steps: int, loss: float | None) -> None:
        nonlocal printed
        text = "" if loss is None else f"loss {loss:.4f}"
        first = stage not in stages
        if first:
            stages[stage] = bars.add_task(stage, total=steps, completed=done, loss=text)
            text = "(resumed)" if done else ""
        bars.update(stages[stage], completed=done, loss=text)
        if not console.is_terminal and (first or done == steps or time.monotonic() - printed > 10):
            typer.echo(f"{stage}: {done}/{steps} {text}".rstrip(), err=True)
            printed = time.monotonic()

    with Progress(*columns, console=console, disable=not console.is_terminal) as bars:
        yield report
