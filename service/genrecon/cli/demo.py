"""`genrecon demo`: the whole way from an image to its reconstruction, over HTTP."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from genrecon.cli.options import ApiKey, Device
from genrecon.cli.remote import connect

if TYPE_CHECKING:
    from PIL.Image import Image

    from genrecon.client import Client
    from genrecon.schema.arrays import Array

_BLOCK, _READINGS = 32, 256


def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="The picture of truth beside result.")] = Path(
        "demo.png"
    ),
    effort: Annotated[
        Literal["fast", "normal", "best"], typer.Option(help="Time against quality, for the photograph.")
    ] = "normal",
    m: Annotated[int, typer.Option("-m", "--m", min=2, max=784, help="Measurements of each digit.")] = 98,
    digits: Annotated[str, typer.Option(help="The digits to draw.")] = "23456",
    url: Annotated[str | None, typer.Option(help="Use this server, and start none.")] = None,
    api_key: ApiKey = None,
    device: Device = "auto",
) -> None:
    """Start a server, measure a photograph and some digits, recover them over HTTP and show the result."""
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
        panels = [_photograph(client, effort), _digits(client, digits, m)]
    output.write(out, demo_pictures.sheet(panels))


def _psnr(image: "Array", truth: "Array") -> float:
    from genrecon.cli.output import psnr

    return psnr(float(((image - truth) ** 2).mean()))


def _photograph(client: "Client", effort: str) -> "Image":
    from genrecon.cli import demo_pictures, output
    from genrecon.operators import build
    from genrecon.operators.least_squares import least_squares

    truth, share = demo_pictures.photograph(), f"{_READINGS / _BLOCK**2:.0%}"
    channels, height, width = truth.shape
    shape, m = (channels, height, width), _READINGS * truth.size // _BLOCK**2
    typer.echo(f"\nA photograph: {demo_pictures.CREDIT}.")
    typer.echo(f"Sending {m:,} Gaussian measurements of its {truth.size:,} values, for the model natural.")
    sensor = client.sensor("natural", {"kind": "gaussian", "seed": 7, "block": _BLOCK}, m, shape=shape)
    y = sensor.measure(truth)
    result = client.reconstruct(
        y,
        model="natural",
        sensing=sensor,
        effort=effort,
        seed=0,
        progress=True,
        noise_std=0,
        pixel_range=(0, 1),
    )
    linear = least_squares(build(sensor.spec, shape, m), y[None])[0].clip(0, 1)
    plain, ours = _psnr(linear, truth), _psnr(result.images[0], truth)
    guess = output.psnr(result.summary.diagnostics[0].estimated_mse)
    typer.echo(f"PSNR {ours:.1f} dB; the server's guess is {guess:.1f}, and least squares gets {plain:.1f}.")
    output.warn(result)

    peak = float(result.std.max()) or 1.0
    row = {
        "truth": truth,
        f"least squares, {plain:.1f} dB": linear,
        f"recovered, {ours:.1f} dB": result.images[0],
        f"uncertainty (white: {peak:.2g})": result.std[0].mean(axis=0, keepdims=True) / peak,
    }
    title = f"A photograph, from {share} as many measurements as values (natural)"
    return demo_pictures.panel(title, {"": list(row.values())}, list(row))


def _digits(client: "Client", digits: str, m: int) -> "Image":
    from genrecon.cli import demo_pictures, output

    truth = demo_pictures.draw_digits()[list(map(int, digits))]
    typer.echo("\nDigits drawn just now in MNIST's style; they are from no data set.")
    typer.echo(f"Sending {m} Gaussian measurements of each (784 pixels), for CS-SGLD on mnist-vae.")
    sensor = client.sensor("mnist-vae", {"kind": "gaussian", "seed": 7}, m)
    result = client.reconstruct(
        sensor.measure(truth), model="mnist-vae", sensing=sensor, noise_std=0, seed=0, progress=True
    )
    scores = list(map(_psnr, result.images, truth))
    estimates = [output.psnr(found.estimated_mse) for found in result.summary.diagnostics]
    typer.echo("digit               " + "".join(f"{digit:>6}" for digit in digits))
    typer.echo("PSNR, dB            " + "".join(f"{score:6.1f}" for score in scores))
    typer.echo("the server's guess  " + "".join(f"{score:6.1f}" for score in estimates))
    typer.echo(f"Mean PSNR {sum(scores) / len(scores):.1f} dB.\n")
    output.warn(result)

    peak = float(result.std.max()) or 1.0
    rows = {
        "truth": list(truth),
        "recovered": list(result.images),
        f"uncertainty\n(white: {peak:.2g})": list(result.std / peak),
    }
    title = f"Drawn digits, from {m} measurements of 784 pixels (mnist-vae)"
    return demo_pictures.panel(title, rows, [f"{score:.1f} dB" for score in scores], zoom=3)
