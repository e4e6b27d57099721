"""A client for a command, whose errors end the command with one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from genrecon.client import Client


def fail(cause: object) -> NoReturn:
    """Exit status 1 is for work that failed; 2 is for bad input."""
    typer.echo(f"error: {cause}", err=True)
    raise typer.Exit(1)


@contextmanager
def connect(url: str | None, api_key: str | None) -> Iterator["Client"]:
    from genrecon.client import Client, ClientError, Refused, Unauthorized

    try:
        with Client(url, api_key) as client:
            yield client
    except Refused:
        raise
    except Unauthorized as error:
        fail(f"{error} (--api-key or GENRECON_API_KEY)")
    except ClientError as error:
        fail(error)
