"""`genrecon experiments`: the CS-SGLD paper's experiments."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from genrecon.cli.options import DEFAULT_MODELS_DIR, Device, ModelsDir

if TYPE_CHECKING:
    from genrecon.engine import Engine
    from genrecon.experiments.report import Report

app = typer.Typer(
    no_args_is_help=True,
    help="Rerun the CS-SGLD paper's experiments. Each writes a table, a figure and its data.",
)


def _within(low: float, high: float) -> Callable[[float | list[float] | None], object]:
    def check(given: float | list[float] | None) -> object:
        # Typer's own range lets NaN through.
        values = [] if given is None else given if isinstance(given, list) else [given]
        if not all(low <= value <= high for value in values):
            raise typer.BadParameter(f"give a number from {low:g} to {high:g}")
        return given

    return check


_POSITIVE, _SHARE = _within(1e-18, 1e18), _within(1e-6, 1)
OUT = Path("out")

Name = Annotated[str, typer.Option("--model", help="A name from `genrecon models list`.")]
Out = Annotated[Path, typer.Option(file_okay=False, help="The folder to write to.")]
Images = Annotated[int, typer.Option(min=1, max=1024, help="How many generated images go under each matrix.")]
Matrices = Annotated[int, typer.Option(min=1, max=100, help="How many matrices to draw.")]
Steps = Annotated[int, typer.Option(min=1, max=10**7, help="Of GD and of SGLD.")]
StepSize = Annotated[
    float | None,
    typer.Option(callback=_POSITIVE, help="η; the paper's 0.02 for grey images and 0.05 for colour."),
]
Beta = Annotated[float, typer.Option(callback=_POSITIVE, help="The inverse temperature.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31, help="Of the matrices, the latents and the noise.")]


@contextmanager
def _engine(models_dir: Path, device: str, out: Path) -> Iterator["Engine"]:
    import torch

    from genrecon.engine import Engine
    from genrecon.priors.registry import Registry
    from genrecon.schema.base import InputError

    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out: cannot make {out} ({error.strerror}); name another folder") from error
    # The paper's arithmetic is single precision.
    with closing(Engine(Registry([models_dir]), device, dtype=torch.float32)) as engine:
        yield engine


@contextmanager
def _bar(label: str) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(label, total=1)
        yield lambda fraction: progress.update(task, completed=fraction)


def _publish(report: "Report", out: Path) -> None:
    typer.echo(report.text)
    typer.echo(f"Wrote {', '.join(map(str, report.write(out)))}", err=True)


@app.command()
def compare(
    models: Annotated[
        list[str] | None,
        typer.Option("--model", help="Repeatable; mnist-dcgan and cifar10-dcgan if left out."),
    ] = None,
    images: Images = 16,
    ratio: Annotated[
        float | None,
        typer.Option(callback=_SHARE, help="m/n; the paper's 0.2 for grey images and 0.3 for colour."),
    ] = None,
    steps: Steps = 2000,
    step_size: StepSize = None,
    beta: Beta = 1.0,
    seed: Seed = 0,
    out: Out = OUT,
    device: Device = "auto",
    models_dir: ModelsDir = DEFAULT_MODELS_DIR,
) -> None:
    """GD against SGLD from one start, beside the paper's errors and this service's defaults."""
    from genrecon.experiments.compare import compare as run
    from genrecon.experiments.trials import Settings

    with _engine(models_dir, device, out) as engine:
        loaded = [engine.registry.load(name) for name in models or ("mnist-dcgan", "cifar10-dcgan")]
        for name in (model.manifest.name for model in loaded):
            with _bar(name) as on_progress:
                report = run(engine, name, images, ratio, Settings(steps, step_size, beta, seed), on_progress)
            _publish(report, out)


@app.command()
def phase(
    model: Name = "mnist-dcgan",
    ratios: Annotated[
        list[float] | None,
        typer.Option("--ratio", callback=_SHARE, help="m/n; repeatable; 0.2, 0.4, ... 1 if left out."),
    ] = None,
    matrices: Matrices = 5,
    images: Images = 4,
    steps: Steps = 2000,
    step_size: StepSize = None,
    beta: Beta = 1.0,
    seed: Seed = 0,
    out: Out = OUT,
    device: Device = "auto",
    models_dir: ModelsDir = DEFAULT_MODELS_DIR,
) -> None:
    """The error of GD and of SGLD as the number of measurements grows."""
    from genrecon.experiments.phase import RATIOS
    from genrecon.experiments.phase import phase as run
    from genrecon.experiments.trials import Settings

    settings = Settings(steps, step_size, beta, seed)
    with _engine(models_dir, device, out) as engine, _bar(model) as on_progress:
        report = run(engine, model, sorted(ratios or RATIOS), matrices, images, settings, on_progress)
    _publish(report, out)


@app.command()
def constants(
    model: Name = "mnist-dcgan",
    pairs: Annotated[int, typer.Option(min=2, max=10**5, help="How many pairs of latents to draw.")] = 500,
    matrices: Matrices = 5,
    jacobians: Annotated[int, typer.Option(min=1, max=1000, help="At how many latents to take one.")] = 8,
    ratio: Annotated[float, typer.Option(callback=_SHARE, help="m/n.")] = 0.1,
    beta: Beta = 1.0,
    seed: Seed = 0,
    out: Out = OUT,
    device: Device = "auto",
    models_dir: ModelsDir = DEFAULT_MODELS_DIR,
) -> None:
    """A model's smoothness, dissipativity and isometry constants, and the step size that follows."""
    from genrecon.experiments.constants import constants as run

    with _engine(models_dir, device, out) as engine:
        report = run(
            engine.registry.load(model),
            engine.device,
            pairs=pairs,
            matrices=matrices,
            jacobians=jacobians,
            ratio=ratio,
            beta=beta,
            seed=seed,
        )
    _publish(report, out)
