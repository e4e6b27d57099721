"""The options of `serve`, `api` and `worker`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

from genrecon.schema.limits import Limits

DEFAULT_REDIS_URL = "redis://127.0.0.1:6379/0"
DEFAULT_LEASE, DEFAULT_GRACE, DEFAULT_HANG_TIMEOUT = 10.0, 5.0, 60.0
CENTURY = 100 * 365 * 86400


def option(name: str, meaning: str, **rest: Any) -> Any:
    """`--some-name`, which is also GENRECON_SOME_NAME."""
    return typer.Option(
        f"--{name}", envvar=f"GENRECON_{name.upper().replace('-', '_')}", help=meaning, **rest
    )


Host = Annotated[str, option("host", "The address to listen on.")]
Port = Annotated[int, option("port", "0 takes any free one.", min=0, max=65535)]
RedisUrl = Annotated[str, option("redis-url", "Of Redis 7 or later, or Valkey.")]
ApiKeys = Annotated[
    list[str] | None,
    typer.Option(
        "--api-key",
        "--api-keys",
        envvar=["GENRECON_API_KEYS", "GENRECON_API_KEY"],
        help="A key that clients must send. Repeat it, or separate several by commas.",
    ),
]
AllowOpen = Annotated[bool, option("allow-open", "Serve other hosts without any key.")]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], option("log-level", "info logs each job.")]
ModelSources = Annotated[list[str] | None, option("model-source", "Another model folder, or hf:owner/repo.")]
Threads = Annotated[int | None, option("threads", "PyTorch's CPU threads; one a core if left out.", min=1)]
Rows = Annotated[int | None, option("rows", "Chains in a batch; chosen for the device if left out.", min=1)]
Memory = Annotated[int | None, option("memory", "Bytes that running jobs may take on the device.", min=1)]
Lease = Annotated[float, option("lease", "Seconds after which a silent worker's jobs move on.", min=1)]
Grace = Annotated[float, option("grace", "Seconds to finish jobs on SIGTERM; the rest go back.", min=0)]
HangTimeout = Annotated[float, option("hang-timeout", "Seconds after which a stalled worker exits.", min=1)]


def with_limits(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `limits` parameter by one option for each limit."""
    fields = dataclasses.fields(Limits)

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        limits = Limits(**{field.name: given.pop(field.name) for field in fields})
        command(limits=limits, **given)

    parameters = [each for each in inspect.signature(command).parameters.values() if each.name != "limits"]
    for field in fields:
        # Seconds become milliseconds in Redis, which must stay exact in Lua's doubles.
        most = CENTURY if field.metadata["help"].startswith("Seconds") else 2**53
        least = 0 if field.name == "min_free_disk" else 1
        name = field.name.replace("_", "-")
        flag = option(
            name, field.metadata["help"], min=least, max=most, rich_help_panel="Limits", metavar="N"
        )
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(
            inspect.Parameter(field.name, kind, default=field.default, annotation=Annotated[int, flag])
        )
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def flags(**settings: object) -> list[str]:
    """The command-line arguments that give these settings."""
    arguments = []
    for name, setting in settings.items():
        for value in setting if isinstance(setting, list) else [setting]:
            if value is not None and value is not False:
                arguments.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return arguments
