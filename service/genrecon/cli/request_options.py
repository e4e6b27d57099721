"""The options with which `measure` and `reconstruct` describe a request. Nothing heavy is imported here."""

from pathlib import Path
from typing import Annotated, Literal

import typer

OPERATOR = "The operator A"
Layout = Literal["chw", "hwc", "column-major"]
Orientation = Literal["rows", "columns"]

Model = Annotated[str | None, typer.Option("--model", help="A name from `genrecon models`.")]
Kind = Annotated[
    str | None,
    typer.Option(
        "--sensing",
        metavar="KIND",
        help="gaussian (the default), bernoulli, hadamard, mask or downsample.",
        rich_help_panel=OPERATOR,
    ),
]
MatrixSeed = Annotated[int | None, typer.Option(help="The seed of a random A.", rich_help_panel=OPERATOR)]
MatrixFile = Annotated[
    Path | None,
    typer.Option(
        "--matrix", help="Your own A: .npy, .npz, .mat, .json, CSV or text.", rich_help_panel=OPERATOR
    ),
]
MatrixVariable = Annotated[
    str | None, typer.Option(help="A's name, in a file of several arrays.", rich_help_panel=OPERATOR)
]
Indices = Annotated[
    Path | None,
    typer.Option(help="A file of mask positions or Hadamard patterns, from 0.", rich_help_panel=OPERATOR),
]
Factor = Annotated[int | None, typer.Option(help="The block size of downsample.", rich_help_panel=OPERATOR)]
Flattening = Annotated[
    Layout | None,
    typer.Option("--layout", help="How x was flattened; chw if left out.", rich_help_panel=OPERATOR),
]
PixelRange = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="LOW HIGH", help="Black and white in x as it was measured; 0 1 if left out."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="FIELD=VALUE",
        help="Any field of the request, such as sensing.rng=torch-cpu or sampler.beta=1. May be repeated.",
    ),
]
Out = Annotated[
    list[Path],
    typer.Option(
        "--out",
        "-o",
        metavar="FILE",
        help="A .png, a .npy of the images or a .npz of everything. May be repeated.",
    ),
]
