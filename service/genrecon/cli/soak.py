"""`genrecon soak`."""

from typing import Annotated

import typer

from genrecon.cli import server_options as options
from genrecon.cli.options import Device


def soak(
    jobs: Annotated[int, options.option("jobs", "How many to run.", min=1)] = 5000,
    kills: Annotated[int, options.option("kills", "Spread over the workers, Redis and the API.", min=0)] = 30,
    seed: Annotated[int, options.option("seed", "Of the jobs, and of what is killed when.", min=0)] = 0,
    side: Annotated[int, options.option("side", "Of its large images; a multiple of 32.", min=32)] = 512,
    redis_server: Annotated[
        str | None, options.option("redis-server", "A redis-server to run in place of the embedded Valkey.")
    ] = None,
    device: Device = "auto",
    lease: options.Lease = options.DEFAULT_LEASE,
    timeout: Annotated[float, options.option("timeout", "Seconds after which a job is stuck.", min=1)] = 300,
) -> None:
    """Run real jobs on a private service while killing its parts, and check that each ends exactly once."""
    import shutil

    from genrecon.schema.base import InputError
    from genrecon.supervisor.soak import run

    if redis_server and not shutil.which(redis_server):
        raise InputError(f"--redis-server: there is no program {redis_server}")
    tally = run(
        jobs,
        kills,
        seed,
        side // 32 * 32,
        redis_server,
        options.flags(device=device, lease=lease, threads=1),
        timeout,
    )
    typer.echo(tally.table())
    raise typer.Exit(0 if tally.sound else 1)
