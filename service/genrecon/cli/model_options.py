"""Options that `genrecon train` and `genrecon models import` share, and their last words."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from genrecon.training.publish import Added

Description = Annotated[str, typer.Option(help="One line about the model, shown in lists of models.")]
Replace = Annotated[bool, typer.Option("--replace", help="Take the place of a model of the same name.")]
Variable = Annotated[str | None, typer.Option(help="The images' name, in a .npz of several arrays.")]
PixelRange = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="LOW HIGH", help="Black and white in an array of images, if that is not plain."),
]


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([1-9]\d{0,4})(?:\s*[xX×,]\s*([1-9]\d{0,4}))?", text.strip())
    if match is None:
        raise typer.BadParameter("give a side such as 32, or HEIGHTxWIDTH such as 48x64", param_hint="--size")
    return int(match[1]), int(match[2] or match[1])


def announce(added: "Added") -> None:
    from genrecon.training.publish import summary

    for note in added.notes:
        typer.echo(f"note: {note}", err=True)
    typer.echo(f"Added {added.manifest.name}: {summary(added.manifest)}, in {added.folder}")
    for sheet in added.folder.glob("*.png"):
        typer.echo(f"See what it draws in {sheet}")
