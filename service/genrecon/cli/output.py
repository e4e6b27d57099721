"""Output files, which are checked before the work and written whole, and the words that go with a result."""

import math
import os
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import typer

from genrecon.cli.remote import fail
from genrecon.cli.request_options import with_options
from genrecon.files.pictures import write_png
from genrecon.files.writing import write_mat, write_tiff
from genrecon.schema.arrays import Array, write_npy
from genrecon.schema.base import InputError
from genrecon.schema.result import Result

IMAGE_SUFFIXES = (".png", ".tif", ".tiff", ".npy")
RESULT_SUFFIXES = (*IMAGE_SUFFIXES, ".npz", ".mat")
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


def write_images(path: Path, images: Array, span: tuple[float, float]) -> None:
    """[N, C, H, W] in the format that the name ends in. A picture holds a complex image's magnitude."""
    suffix, real = path.suffix.lower(), np.abs(images) if np.iscomplexobj(images) else images
    if suffix == ".png":
        if span != (0, 1):
            typer.echo(f"In {path}, black is {span[0]:.4g} and white is {span[1]:.4g}")
        write(path, write_png(real, span))
    else:
        write(path, write_npy(images) if suffix == ".npy" else write_tiff(real))


def write_result(paths: Sequence[Path], result: Result) -> None:
    report(result)
    for path in paths:
        match path.suffix.lower():
            case ".npz":
                write(path, result.to_npz())
            case ".mat":
                write(path, write_mat(result.arrays() | {"summary": result.summary.model_dump_json()}))
            case _:
                write_images(path, result.images, result.span)
    if result.phase is not None and all(path.suffix.lower() in IMAGE_SUFFIXES for path in paths):
        typer.echo(
            "note: that is the magnitude of a complex image; a .npz or .mat also holds its phase", err=True
        )


def psnr(mse: float, pixel_range: tuple[float, float] = (0.0, 1.0)) -> float:
    return 10 * math.log10((pixel_range[1] - pixel_range[0]) ** 2 / mse) if mse else math.inf


def report(result: Result) -> None:
    summary, resolved, span = result.summary, result.summary.resolved, result.span
    request = resolved.request
    typer.echo(f"{request.model}, {request.sampler.name}, seed {request.seed}, on {resolved.device}")
    for index, found in enumerate(summary.diagnostics[:_LISTED]):
        quality = f"estimated PSNR {psnr(found.estimated_mse, span):.1f} dB"
        parts = [quality if found.fits else "the model does not explain y"]
        for name, neutral in [("noise_std", 0), ("poisson_factor", 0), ("gain", 1), ("offset", 0)]:
            used = getattr(resolved, name)[index : index + 1]
            parts += [f"{name.replace('_', ' ')} {value:.3g}" for value in used if value != neutral]
        typer.echo(f"image {index}: {', '.join(parts)}")
    if len(summary.diagnostics) > _LISTED:
        typer.echo(f"and {len(summary.diagnostics) - _LISTED} more images; a .npz holds all diagnostics")
    warn(result)


def warn(result: Result) -> None:
    for notice in result.summary.warnings:
        typer.echo(f"warning ({notice.code}): {with_options(notice.message)}", err=True)
