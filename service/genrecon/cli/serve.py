"""`genrecon serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from genrecon.cli import server_options as options
from genrecon.cli.options import DEFAULT_DATA_DIR, DEFAULT_MODELS_DIR, DEFAULT_PORT, Device, ModelsDir
from genrecon.schema.limits import Limits

if TYPE_CHECKING:
    from genrecon.supervisor.stack import Stack

DataDir = Annotated[Path, options.option("data-dir", "Where the embedded Valkey keeps jobs and results.")]
OwnRedis = Annotated[str | None, options.option("redis-url", "Use this Redis, not the embedded one.")]
RedisMemory = Annotated[
    int | None, options.option("redis-memory", "Bytes for the embedded Valkey; 1/4 of the RAM.", min=2**22)
]


@options.with_limits
def serve(
    limits: Limits,
    host: options.Host = "127.0.0.1",
    port: options.Port = DEFAULT_PORT,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    redis_url: OwnRedis = None,
    redis_memory: RedisMemory = None,
    api_keys: options.ApiKeys = None,
    allow_open: options.AllowOpen = False,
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
) -> None:
    """Run the whole service: the API, one worker and a Valkey that persists."""
    import signal
    from dataclasses import asdict

    from genrecon.jobs import ledger, logs
    from genrecon.supervisor.listener import listen, read_keys
    from genrecon.supervisor.stack import Stack

    keys = read_keys(api_keys)
    if redis_url:
        ledger.check_url(redis_url)
    engine = options.flags(device=device, threads=threads, rows=rows, memory=memory)
    models = options.flags(models_dir=models_dir, model_source=model_source)
    times = options.flags(lease=lease, grace=grace, hang_timeout=hang_timeout)
    logging = options.flags(log_level=log_level)
    with listen(host, port, bool(keys) or allow_open) as listener, Stack(redis_url or "") as stack:
        logs.configure("serve", log_level)
        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it
                signal.signal(number, lambda received, frame: signals.append(received))
        if not redis_url:
            stack.add_redis(data_dir, redis_memory)
        stack.add_worker([*engine, *models, *times, *logging], patience=grace + 15)
        disk = None if redis_url else data_dir.expanduser()
        access = options.flags(allow_open=allow_open, redis_disk=disk)
        stack.add_api(listener, [*access, *options.flags(**asdict(limits)), *logging], keys)
        _supervise(stack, signals, data_dir)


def _supervise(stack: "Stack", signals: list[int], data_dir: Path) -> None:
    import time

    from genrecon.cli.local import is_ready
    from genrecon.jobs.embedded import why_it_stopped
    from genrecon.schema.base import InputError

    ready = False
    while not signals:
        for child in stack.children:
            code = child.process.poll() or 0
            # 2 is a refused setting. Like a failure at the start, it would only happen again.
            if code == 2 or (code > 0 and not ready):
                folder = data_dir.expanduser().resolve()
                cause = why_it_stopped(folder) if child.name == "redis" else "see its message above"
                raise InputError(f"the {child.name} could not start; {cause}")
        stack.tend()
        if not ready and is_ready(stack.url):
            ready = True
            typer.echo(f"genrecon is ready at {stack.url} (Ctrl-C stops it)")
        time.sleep(0.1)
