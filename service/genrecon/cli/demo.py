"""`genrecon demo`: the whole way from an image to its reconstruction, over HTTP."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from genrecon.cli.options import ApiKey, Device
from genrecon.cli.remote import connect

_MODEL = "mnist-vae"


def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="The picture of truth beside result.")] = Path(
        "demo.png"
    ),
    m: Annotated[int, typer.Option("-m", "--m", min=2, max=784, help="Measurements of each image.")] = 98,
    digits: Annotated[str, typer.Option(help="The digits to draw.")] = "23456",
    url: Annotated[str | None, typer.Option(help="Use this server, and start none.")] = None,
    api_key: ApiKey = None,
    device: Device = "auto",
) -> None:
    """Start a server, draw some digits, measure them, recover them over HTTP and show the result."""
    from genrecon.cli import demo_pictures, output
    from genrecon.cli.local import local_server

    if not re.fullmatch("[0-9]{1,20}", digits):
        raise typer.BadParameter("give 1 to 20 digits, such as 0123456789", param_hint="--digits")
    output.check(out, (".png",))
    with ExitStack() as stack:
        if url is None:
            typer.echo("Starting the API, a worker and a queue on this machine.")
            url = stack.enter_context(local_server(None, "--device", device)).url
        client = stack.enter_context(connect(url, api_key))
        truth = demo_pictures.draw_digits()[list(map(int, digits))]
        typer.echo("The images are digits drawn just now in MNIST's style; they are from no data set.")
        sensor = client.sensor(_MODEL, {"kind": "gaussian", "seed": 7}, m)
        typer.echo(f"Sending {m} Gaussian measurements of each (784 pixels) to {url}, for {_MODEL}.")
        result = client.reconstruct(
            sensor.measure(truth), model=_MODEL, sensing=sensor, noise_std=0, seed=0, progress=True
        )

    errors = ((result.images - truth) ** 2).mean(axis=(1, 2, 3))
    scores = [output.psnr(error) for error in errors]
    estimates = [output.psnr(found.estimated_mse) for found in result.summary.diagnostics]
    typer.echo("digit               " + "".join(f"{digit:>6}" for digit in digits))
    typer.echo("PSNR, dB            " + "".join(f"{score:6.1f}" for score in scores))
    typer.echo("the server's guess  " + "".join(f"{score:6.1f}" for score in estimates))
    typer.echo(
        f"Mean PSNR {sum(scores) / len(scores):.1f} dB; mean squared error {errors.mean():.2g} a pixel."
    )
    output.warn(result)

    peak = float(result.std.max()) or 1.0
    rows = {
        "truth": truth,
        "recovered": result.images,
        f"uncertainty\n(white: {peak:.2g})": result.std / peak,
    }
    title = f"Drawn digits, from {m} measurements of 784 pixels ({_MODEL})"
    output.write(out, demo_pictures.sheet(title, rows, [f"{score:.1f} dB" for score in scores]))
