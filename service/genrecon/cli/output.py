"""Output files, which are checked before the work and written whole, and the words that go with a result."""

import math
import os
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

import typer

from genrecon.cli.remote import fail
from genrecon.files.pictures import write_png
from genrecon.schema.arrays import write_npy
from genrecon.schema.base import InputError
from genrecon.schema.result import Result

RESULT_SUFFIXES = (".png", ".npy", ".npz")
_LISTED = 10


def check(path: Path, suffixes: Sequence[str], others: Iterable[Path | None] = ()) -> None:
    """Raise `InputError` unless `path` can be written without harm to the command's `others` files."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name must end in {', '.join(suffixes)}")
    try:
        if any(other is not None and path.resolve() == other.resolve() for other in others):
            raise InputError(f"{path}: this command also uses that file; choose another name")
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise InputError(f"{path}: this is not a file that can be replaced; choose another name")
        trial = _beside(path)
        trial.touch()
        trial.unlink()
    except FileNotFoundError as error:
        raise InputError(f"{path}: there is no folder {path.parent}; make it first") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error


def _beside(path: Path) -> Path:
    return path.resolve().with_name(f".genrecon-{uuid.uuid4().hex}")


def write(path: Path, data: bytes) -> None:
    """An earlier file of that name stays until the new one is whole, and passes on its permissions."""
    partial = _beside(path)
    try:
        partial.touch()
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.write_bytes(data)
        partial.replace(path.resolve())
    except OSError as error:
        fail(f"{path}: cannot be written: {error.strerror}")
    finally:
        partial.unlink(missing_ok=True)
    typer.echo(f"Wrote {path}")


def check_results(paths: Sequence[Path], others: Sequence[Path | None] = ()) -> None:
    for path in paths:
        check(path, RESULT_SUFFIXES, others)


def write_result(paths: Sequence[Path], result: Result) -> None:
    report(result)
    for path in paths:
        match path.suffix.lower():
            case ".png":
                write(path, write_png(result.images, result.summary.resolved.request.pixel_range))
            case ".npy":
                write(path, write_npy(result.images))
            case _:
                write(path, result.to_npz())


def psnr(mse: float, pixel_range: tuple[float, float] = (0.0, 1.0)) -> float:
    return 10 * math.log10((pixel_range[1] - pixel_range[0]) ** 2 / mse) if mse else math.inf


def report(result: Result) -> None:
    summary, request = result.summary, result.summary.resolved.request
    typer.echo(f"{request.model}, {request.sampler.name}, seed {request.seed}, on {summary.resolved.device}")
    for index, found in enumerate(summary.diagnostics[:_LISTED]):
        quality = f"estimated PSNR {psnr(found.estimated_mse, request.pixel_range):.1f} dB"
        typer.echo(f"image {index}: {quality if found.fits else 'the model does not explain y'}")
    if len(summary.diagnostics) > _LISTED:
        typer.echo(f"and {len(summary.diagnostics) - _LISTED} more images; a .npz holds all diagnostics")
    warn(result)


def warn(result: Result) -> None:
    for notice in result.summary.warnings:
        typer.echo(f"warning ({notice.code}): {notice.message}", err=True)
