"""A file to read, and errors that name it and the options that would settle how."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

from genrecon.schema.base import InputError

Decimal = Literal[".", ","]
Orientation = Literal["rows", "columns"]

# What precedes the value of each option in a message. An interface lists only the options that it has.
COMMAND_LINE = {
    name: f"--{name.replace('_', '-')} "
    for name in ("variable", "images_in", "decimal", "pixel_range", "shape", "order")
}


class Unclear(InputError):
    """A file that can be read in several ways. Each of `options` has the value that would settle it."""

    def __init__(self, message: str, **options: str) -> None:
        super().__init__(message)
        self.options = options


class _Named(InputError):
    """Its message has the file's name already."""


@dataclass(frozen=True)
class Source:
    """The name's ending gives the format. With `content`, nothing is read from disk."""

    path: Path
    variable: str | None = None
    decimal: Decimal | None = None
    content: bytes | None = field(default=None, repr=False)
    options: Mapping[str, str] = field(default_factory=COMMAND_LINE.copy)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def open(self) -> BinaryIO:
        return self.path.open("rb") if self.content is None else io.BytesIO(self.content)

    def read_bytes(self) -> bytes:
        return self.path.read_bytes() if self.content is None else self.content

    @contextmanager
    def naming(self) -> Iterator[None]:
        """Puts the file's name before any error, and the interface's options after it."""
        try:
            yield
        except _Named:
            raise
        except InputError as error:
            wanted = error.options if isinstance(error, Unclear) else {}
            hints = [self.options[name] + value for name, value in wanted.items() if name in self.options]
            remedy = "".join(f", or give {hint}" for hint in hints)
            raise _Named(f"{self.path}: {error}{remedy}") from error
        except OSError as error:
            raise _Named(f"{self.path}: cannot be read: {error.strerror or error}") from error


@contextmanager
def decoding(kind: str, remedy: str) -> Iterator[None]:
    """Around a format's library, since each raises a dozen kinds of error on a damaged file."""
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"cannot be read as {kind} ({str(error)[:100]}); {remedy}") from error


def times(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
