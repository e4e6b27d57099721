"""`genrecon jobs`: your jobs on a server."""

from typing import Annotated

import typer

from genrecon.cli.options import ApiKey, Url
from genrecon.cli.remote import connect
from genrecon.cli.request_options import Out

app = typer.Typer(help="List your jobs on a server, fetch their results, cancel or delete them.")

JobId = Annotated[str, typer.Argument(metavar="ID")]
Limit = Annotated[int, typer.Option(min=1, help="How many to list.")]


@app.callback(invoke_without_command=True)
def jobs(context: typer.Context, limit: Limit = 20, url: Url = None, api_key: ApiKey = None) -> None:
    if context.invoked_subcommand is None:
        list_jobs(limit, url, api_key)
    elif any(
        getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE" for name in context.params
    ):
        # Ignoring them would send the subcommand to another server than the one meant.
        raise typer.BadParameter(f"put the options after `{context.invoked_subcommand}`")


@app.command("list")
def list_jobs(limit: Limit = 20, url: Url = None, api_key: ApiKey = None) -> None:
    """Newest first. This is what `genrecon jobs` alone does."""
    with connect(url, api_key) as client:
        found = client.jobs(limit)
    if not found:
        typer.echo("No jobs.", err=True)
    for job in found:
        created = f"{job.timings.created_at.astimezone():%Y-%m-%d %H:%M:%S}"
        warned = f"  warnings: {', '.join(job.warnings)}" if job.warnings else ""
        typer.echo(f"{job.id}  {job.status:9} {job.progress:4.0%}  {created}  {job.model}{warned}")


@app.command()
def show(job_id: JobId, url: Url = None, api_key: ApiKey = None) -> None:
    """One job, as JSON."""
    with connect(url, api_key) as client:
        typer.echo(client.job(job_id).model_dump_json(indent=2))


@app.command()
def result(job_id: JobId, out: Out, url: Url = None, api_key: ApiKey = None) -> None:
    """Wait for a job and write its result. Ctrl-C leaves it running."""
    from genrecon.cli import output

    output.check_results(out)
    with connect(url, api_key) as client:
        output.write_result(out, client.result(job_id, progress=True))


@app.command()
def cancel(job_id: JobId, url: Url = None, api_key: ApiKey = None) -> None:
    """Stop a live job. One that has ended keeps its result."""
    with connect(url, api_key) as client:
        typer.echo(f"{job_id}  {client.cancel(job_id).status}")


@app.command()
def delete(job_id: JobId, url: Url = None, api_key: ApiKey = None) -> None:
    """Forget a job and its result."""
    with connect(url, api_key) as client:
        client.delete(job_id)
    typer.echo(f"{job_id}  deleted")
