"""The `genrecon` command. Each subcommand lives in its own file and imports what is heavy when it runs."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from genrecon.cli import (
    api,
    demo,
    doctor,
    experiments,
    jobs,
    measure,
    models,
    reconstruct,
    serve,
    soak,
    train,
    worker,
)
from genrecon.cli.remote import fail
from genrecon.cli.request_options import RequestCommand, with_options
from genrecon.schema.version import VERSION


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except ValueError as error:
            # Imported late: pydantic would double the time that --help takes.
            from genrecon.schema.base import InputError

            if not isinstance(error, InputError):
                raise
            makes_request = ctx.invoked_subcommand in ("measure", "reconstruct")
            typer.echo(f"error: {with_options(str(error)) if makes_request else error}", err=True)
            raise typer.Exit(2) from error
        except ModuleNotFoundError as error:
            fail(
                f"this needs {error.name}, which is not installed. If you have only the client, name a "
                "server with --url or GENRECON_URL, or install all of genrecon"
            )


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"genrecon {VERSION}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Recover images from a few linear measurements y = A x."""


app.command()(demo.demo)
app.command(cls=RequestCommand)(measure.measure)
app.command(cls=RequestCommand)(reconstruct.reconstruct)
app.add_typer(jobs.app, name="jobs")
app.command()(serve.serve)
app.command()(api.api)
app.command()(worker.worker)
app.command()(doctor.doctor)
app.command()(soak.soak)


app.add_typer(models.app, name="models")
app.command()(train.train)
app.add_typer(experiments.app, name="experiments")
