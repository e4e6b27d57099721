"""`genrecon api`."""

from pathlib import Path
from typing import Annotated

import typer

from genrecon.cli import server_options as options
from genrecon.cli.options import DEFAULT_PORT
from genrecon.schema.limits import Limits

Disk = options.option(
    "redis-disk", "A folder on Redis's disk, to watch its free space.", exists=True, readable=False
)


@options.with_limits
def api(
    limits: Limits,
    host: options.Host = "127.0.0.1",
    port: options.Port = DEFAULT_PORT,
    redis_url: options.RedisUrl = options.DEFAULT_REDIS_URL,
    api_keys: options.ApiKeys = None,
    allow_open: options.AllowOpen = False,
    redis_disk: Annotated[Path | None, Disk] = None,
    log_level: options.LogLevel = "info",
    fd: Annotated[int | None, typer.Option(hidden=True, help="A listening socket, from `serve`.")] = None,
) -> None:
    """Run the HTTP API alone, on a Redis that workers share."""
    import logging
    import socket

    from genrecon.api.app import create_app, run
    from genrecon.jobs import logs
    from genrecon.supervisor.listener import listen, read_keys, url_of

    keys = read_keys(api_keys)
    app = create_app(redis_url, limits, keys, allow_open, redis_disk)
    listener = listen(host, port, bool(keys) or allow_open) if fd is None else socket.socket(fileno=fd)
    logs.configure("api", log_level)
    logging.getLogger(__name__).info("listening", extra={"url": url_of(listener), "keys": len(keys)})
    run(app, listener)
