"""The options with which `measure` and `reconstruct` describe a request. Nothing heavy is imported here."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

Layout = Literal["chw", "hwc", "column-major"]
Orientation = Literal["rows", "columns"]

# The field of the request that each option sets.
FIELDS = {
    "model": "model",
    "shape": "shape",
    "sensing": "sensing.kind",
    "matrix_seed": "sensing.seed",
    "matrix": "sensing.id",
    **{
        name: f"sensing.{name}"
        for name in ("block", "indices", "mask", "kernel", "coils", "angles", "factor", "order", "layout")
    },
    **{name: name for name in ("noise", "noise_std", "poisson_factor", "gain", "offset", "pixel_range")},
    **{name: name for name in ("effort", "refine", "seed")},
    "sampler": "sampler.name",
    "steps": "sampler.steps",
    "chains": "sampler.chains",
}
_OPTIONS = {field: f"--{name.replace('_', '-')}" for name, field in FIELDS.items()} | {"m": "-m"}
_FIELD = re.compile(r"\b(sensing|sampler)(?:\.[\w-]+)?\.([a-z_]+)\b(?!=)|^\w+(?=: )|(?<!-)\b[a-z]+_[a-z]+\b")


def with_options(message: str) -> str:
    """A message that names fields of the request, followed by the options that set them."""
    # Pydantic's path to a field has the kind of operator or sampler in its middle.
    fields = (f"{found[1]}.{found[2]}" if found[1] else found[0] for found in _FIELD.finditer(message))
    options = [_OPTIONS.get(field, f"--set {field}=..." * ("." in field)) for field in fields]
    named = ", ".join(option for option in dict.fromkeys(options) if option not in message)
    return f"{message} [{named}]" if named else message


class RequestCommand(TyperCommand):
    """Takes the sides after --shape and --block as one value, however many there are."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        joined: list[str] = []
        for word in args:
            if word.isdigit() and joined[-2:-1] in (["--shape"], ["--block"]):
                joined[-1] += f",{word}"
            else:
                joined.append(word)
        return super().parse_args(ctx, joined)


def _operator(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="The operator A")


def _readings(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="y = gain · A x + offset + noise")


_FILE = "FILE[:NAME]"

Model = Annotated[str | None, typer.Option("--model", help="A name from `genrecon models`.")]
ImageShape = Annotated[
    str | None,
    typer.Option(metavar="C H W", help="Of x; H W if grey. Left out: the model's, or as the files show it."),
]
Kind = Annotated[
    str | None,
    _operator(
        "gaussian, bernoulli, hadamard, mask, downsample, matrix, fourier, radon or convolution. "
        "Left out, the other options imply it.",
        "--sensing",
        metavar="KIND",
    ),
]
MatrixSeed = Annotated[int | None, _operator("The seed of a random A.")]
MatrixFile = Annotated[str | None, _operator("Your own A, or its patterns.", "--matrix", metavar=_FILE)]
MatrixVariable = Annotated[str | None, _operator("A's name, in a file of several arrays.")]
Block = Annotated[str | None, _operator("One matrix measures each block of this size.", metavar="SIDE | H W")]
Indices = Annotated[str | None, _operator("Mask positions or Hadamard patterns, from 0.", metavar=_FILE)]
Mask = Annotated[
    str | None, _operator("0 and 1 for the pixels or the k-space that were read.", metavar=_FILE)
]
Kernel = Annotated[str | None, _operator("The point spread function of convolution.", metavar=_FILE)]
Coils = Annotated[str | None, _operator("The coils' sensitivities under fourier, or auto.", metavar=_FILE)]
Angles = Annotated[str | None, _operator("Of radon; or a number of even steps over 180°.", metavar=_FILE)]
Factor = Annotated[int | None, _operator("The block size of downsample.")]
Order = Annotated[str | None, _operator("Of hadamard: sequency, natural, walsh, cake-cutting or random.")]
Flattening = Annotated[Layout | None, _operator("How x was flattened; chw if left out.", "--layout")]

Noise = Annotated[Literal["gaussian", "poisson"] | None, _readings("gaussian if left out.")]
NoiseStd = Annotated[float | None, _readings("Of each reading, in y's units; 0 if y is exact.")]
PoissonFactor = Annotated[float | None, _readings("The size of one photon in y's units.")]
Gain = Annotated[str | None, _readings("auto has reconstruct estimate it.", "NUMBER | auto")]
Offset = Annotated[str | None, _readings("auto has reconstruct estimate it.", "NUMBER | auto")]

PixelRange = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="LOW HIGH", help="Black and white in x as it was measured; 0 1 under a generator."),
]
DecimalMark = Annotated[
    Literal[".", ","] | None, typer.Option(help="The decimal mark in text files, if they leave it open.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="FIELD=VALUE",
        help="Any field of the request, such as sensing.centre=296.2 or sampler.beta=1. May be repeated.",
    ),
]
Out = Annotated[
    list[Path],
    typer.Option(
        "--out",
        "-o",
        metavar="FILE",
        help="The images as .png, .tif or .npy, or everything as .npz or .mat. May be repeated.",
    ),
]
