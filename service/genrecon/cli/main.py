"""The `genrecon` command. Each subcommand lives in its own file and imports what is heavy when it runs."""

from typing import Any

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


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except ValueError as error:
            # Imported late: pydantic would double the time that --help takes.
            from genrecon.schema.base import InputError

            if not isinstance(error, InputError):
                raise
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(2) from error


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Recover images from a few linear measurements y = A x."""


app.command()(demo.demo)
app.command()(measure.measure)
app.command()(reconstruct.reconstruct)
app.add_typer(jobs.app, name="jobs")
app.command()(serve.serve)
app.command()(api.api)
app.command()(worker.worker)
app.command()(doctor.doctor)
app.command()(soak.soak)


app.add_typer(models.app, name="models")
app.command()(train.train)
app.add_typer(experiments.app, name="experiments")
