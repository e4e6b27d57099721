"""`genrecon train`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from genrecon.cli.model_options import Description, PixelRange, Replace, Variable, announce, parse_size
from genrecon.cli.options import Device, ModelsDir
from genrecon.schema.places import DEFAULT_DOWNLOADS, DEFAULT_MODELS_DIR

if TYPE_CHECKING:
    from genrecon.training.loop import OnProgress


def _panel(title: str, text: str) -> Any:
    return typer.Option(help=text, rich_help_panel=title)


_tuning = partial(_panel, "Training")
_generator = partial(_panel, "With a generator")
_denoiser = partial(_panel, "With --kind denoiser")


def train(
    data: Annotated[
        str, typer.Argument(help="A folder of pictures, a .npy, .npz or IDX file, or torchvision:NAME.")
    ],
    name: Annotated[str, typer.Option(help="What requests will call the model.")],
    size: Annotated[
        str | None,
        typer.Option(help="A generator's SIDE or HEIGHTxWIDTH. Left out: the images' own, up to 64."),
    ] = None,
    colour: Annotated[
        bool | None, typer.Option("--colour/--grey", help="Left out: as the images are.")
    ] = None,
    variable: Variable = None,
    pixel_range: PixelRange = None,
    description: Description = "",
    kind: Annotated[
        Literal["vae", "dcgan", "denoiser"] | None,
        typer.Option(help="A denoiser alone serves any size; a VAE (the default) or a DCGAN one small size."),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="MODEL", help="Fine-tune this model's denoiser. Implies --kind denoiser."
        ),
    ] = None,
    width: Annotated[int | None, _tuning("Channels of the network's layer at full resolution.")] = None,
    steps: Annotated[int | None, _tuning("Of the generator, or of a denoiser alone.")] = None,
    batch: Annotated[int | None, _tuning("Images or crops in each of those steps.")] = None,
    latent: Annotated[int | None, _generator("The number of latents.")] = None,
    critic_width: Annotated[int | None, _generator("The width of the encoder or discriminator.")] = None,
    vae_noise: Annotated[float | None, _generator("The detail, on [-1, 1], that a VAE may ignore.")] = None,
    denoiser_width: Annotated[int | None, _generator("Channels of its denoiser's first layer.")] = None,
    denoiser_steps: Annotated[int | None, _generator("0 leaves the denoiser out.")] = None,
    denoiser_batch: Annotated[int | None, _generator("Images in each step of the denoiser.")] = None,
    flip: Annotated[bool | None, _generator("Also train on mirror images.")] = None,
    multipliers: Annotated[
        str | None, _denoiser("Of the width, at each level of the U-Net: 1,2,4,6.")
    ] = None,
    corrector_steps: Annotated[int | None, _denoiser("0 leaves the corrector out.")] = None,
    crop: Annotated[int | None, _denoiser("The side of the crops that it learns on.")] = None,
    rate: Annotated[float | None, _denoiser("The peak learning rate.")] = None,
    drawn: Annotated[float | None, _denoiser("The share of crops from synthetic scenes.")] = None,
    augment: Annotated[bool | None, _denoiser("Rescale, turn and recolour the pictures.")] = None,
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
    kind = kind or ("vae" if base is None else "denoiser")
    if kind != "denoiser" and base is not None:
        raise typer.BadParameter("--from makes a denoiser alone; leave out --kind")
    if kind == "denoiser" and wanted is not None:
        raise typer.BadParameter("a denoiser learns on crops of the pictures as they are; leave out --size")
    given = {
        "kind": kind,
        "width": width,
        "steps": steps,
        "batch": batch,
        "latent": latent,
        "critic_width": critic_width,
        "vae_noise": vae_noise,
        "denoiser_width": denoiser_width,
        "denoiser_steps": denoiser_steps,
        "denoiser_batch": denoiser_batch,
        "flip": flip,
        "multipliers": multipliers and multipliers.split(","),
        "corrector_steps": corrector_steps,
        "crop": crop,
        "rate": rate,
        "drawn": drawn,
        "augment": augment,
        "seed": seed,
    }
    from genrecon.engine.device import choose_device
    from genrecon.priors.registry import Registry
    from genrecon.training.denoisers.train import train_denoiser
    from genrecon.training.images import load_images, load_pictures
    from genrecon.training.publish import Target
    from genrecon.training.settings import DenoiserSettings, Options, Settings
    from genrecon.training.train import train as train_generator

    chosen = choose_device(device)
    target = Target.checked(name, models_dir, replace)
    channels = None if colour is None else 3 if colour else 1
    typer.echo(f"Reading {data}", err=True)
    settings: Options
    if kind == "denoiser":
        settings = DenoiserSettings.choose(fine_tuning=base is not None, **given)
        start = None if base is None else Registry([models_dir]).load(base)
        pictures = load_pictures(data, channels=channels, pixel_range=pixel_range, variable=variable)
        run, seen = (
            partial(train_denoiser, pictures, target, settings, base=start),
            f"{len(pictures):,} pictures",
        )
    else:
        images = load_images(
            data,
            size=wanted,
            channels=channels,
            pixel_range=pixel_range,
            variable=variable,
            downloads=downloads,
        )
        settings = Settings.choose(gpu=chosen.type == "cuda", channels=images.shape[1], **given)
        run = partial(train_generator, images, target, settings)
        seen = f"{len(images):,} images of {' × '.join(map(str, images.shape[1:]))}"
    typer.echo(f"Training on {seen}, on {chosen}: {settings.options()}", err=True)
    try:
        with _progress() as on_progress:
            added = run(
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
