"""`genrecon worker`."""

from typing import TYPE_CHECKING, Annotated

import typer

from genrecon.cli import server_options as options
from genrecon.cli.options import DEFAULT_MODELS_DIR, Device, ModelsDir

if TYPE_CHECKING:
    from genrecon.engine import Engine
    from genrecon.priors.registry import Registry


def worker(
    redis_url: options.RedisUrl = options.DEFAULT_REDIS_URL,
    device: Device = "auto",
    models_dir: ModelsDir = DEFAULT_MODELS_DIR,
    model_source: options.ModelSources = None,
    threads: options.Threads = None,
    rows: options.Rows = None,
    memory: options.Memory = None,
    lease: options.Lease = options.DEFAULT_LEASE,
    grace: options.Grace = options.DEFAULT_GRACE,
    hang_timeout: options.HangTimeout = options.DEFAULT_HANG_TIMEOUT,
    log_level: options.LogLevel = "info",
    check: Annotated[
        bool, options.option("check", "Only tell whether a worker on this host is ready.")
    ] = False,
) -> None:
    """Run one worker, on one device, for the jobs in a Redis."""
    import logging
    import os

    from genrecon.jobs import logs
    from genrecon.jobs.leases import ready_on_this_host
    from genrecon.runner.loop import Runner
    from genrecon.schema.base import InputError

    if check:
        ready = ready_on_this_host(redis_url)
        typer.echo("ready" if ready else "no worker on this host is ready")
        raise typer.Exit(0 if ready else 1)

    def start() -> "tuple[Registry, Engine]":
        import torch

        from genrecon.engine import Engine
        from genrecon.priors.registry import Registry

        if threads:
            torch.set_num_threads(threads)
        registry = Registry([models_dir, *(model_source or [])])
        return registry, Engine(registry, device, rows, memory)

    runner = Runner(redis_url, lease, grace, hang_timeout)
    logs.configure("worker", log_level)
    try:
        runner.run(start)
    except InputError:
        raise
    except Exception:
        logging.getLogger(__name__).exception("the worker cannot go on; its jobs go back to the queue")
        # After a fatal CUDA error, an orderly exit can hang in the driver.
        os._exit(1)
    os._exit(0)  # A thread may still be factoring an operator for a job that has gone.
