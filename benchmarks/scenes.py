"""Images, requests and scores that the benchmarks share."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from pydantic import TypeAdapter

from genrecon.operators import Operator, array_id, build
from genrecon.operators.noise import add_noise
from genrecon.operators.spokes import radial_mask
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request
from genrecon.schema.result import Result
from genrecon.schema.sensing import Sensing

CAP = 48.0


def load_images(data: Path, model: str, count: int) -> Array:
    """The first `test` images of mnist.npz or cifar_lossless.npz (uint8, N × C × H × W), in [0, 1]."""
    file = "mnist.npz" if model.startswith("mnist") else "cifar_lossless.npz"
    return np.load(data / file)["test"][:count] / 255.0


def read_pictures(folder: Path, mode: str = "L", side: int | None = None) -> list[Array]:
    """Each as [1, C, H, W] in [0, 1]. With `side`, the middle square, shrunk to that size."""
    pictures = [Image.open(file).convert(mode) for file in sorted(folder.iterdir())]
    if side is not None:
        pictures = [ImageOps.fit(picture, (side, side), Image.Resampling.LANCZOS) for picture in pictures]
    return [np.atleast_3d(picture).transpose(2, 0, 1)[None] / 255 for picture in pictures]


def usual_operators(side: int) -> dict[str, tuple[dict[str, Any], int | None, tuple[Array, ...]]]:
    """For grey images: each one's description, m and arrays."""
    bell, mask = np.exp(-(np.arange(-6, 7) ** 2) / 2 / 1.6**2), radial_mask(side, 0.2)
    kernel, n = np.outer(bell, bell) / bell.sum() ** 2, side * side
    angles = np.linspace(0, 180, side // 5, endpoint=False).tolist()
    return {
        "blocks": ({"kind": "gaussian", "seed": 0, "block": 32}, 102 * math.ceil(side / 32) ** 2, ()),
        "Hadamard": ({"kind": "hadamard"}, n // 8, ()),
        "mask": ({"kind": "mask", "seed": 0}, n // 5, ()),
        "downsample": ({"kind": "downsample", "factor": 2}, None, ()),
        "blur": ({"kind": "convolution", "kernel": array_id(kernel), "boundary": "reflect"}, None, (kernel,)),
        "MRI": ({"kind": "fourier", "mask": array_id(mask), "image": "real"}, None, (mask,)),
        "CT": ({"kind": "radon", "angles": angles, "bins": math.ceil(1.42 * side)}, None, ()),
    }


def gapped_operators(side: int) -> dict[str, tuple[dict[str, Any], int | None, tuple[Array, ...]]]:
    """The same, for operators that hide whole structures."""
    read, scattered = np.ones((side, side), bool), np.random.default_rng(0).random((side, side)) < 0.3
    read[side // 3 : 2 * side // 3, side // 3 : 2 * side // 3], scattered[0, 0] = False, True
    angles = np.linspace(0, 100, side // 3, endpoint=False).tolist()
    return {
        "a hole": ({"kind": "mask", "indices": np.flatnonzero(read).tolist()}, None, ()),
        "CT over 100°": ({"kind": "radon", "angles": angles, "bins": math.ceil(1.42 * side)}, None, ()),
        "uniform k-space": (
            {"kind": "fourier", "mask": array_id(scattered), "image": "real"},
            None,
            (scattered,),
        ),
    }


def with_noise(y: Array, decibels: float | None) -> tuple[Array, float]:
    """At that ratio of the readings' root mean square, their mean included, to the noise's."""
    std = 0.0 if decibels is None else float(np.sqrt(np.mean(abs(y) ** 2)) * 10 ** (-decibels / 20))
    return add_noise(y, std, 0), std


def squared_errors(found: Array, truth: Array) -> Array:
    return (np.asarray(found).reshape(truth.shape) - truth) ** 2


def psnr_each(found: Array, truth: Array) -> Array:
    """Of images in [0, 1], capped."""
    return -10 * np.log10(squared_errors(found, truth).mean((1, 2, 3)).clip(min=10 ** (-CAP / 10)))


def psnr(found: Array, truth: Array) -> float:
    return float(psnr_each(found, truth).mean())


def score(result: Result, truth: Array) -> dict[str, list[float]]:
    """Figures for each image. A digit's subject is its ink; all of a photograph is subject."""
    errors, diagnostics = squared_errors(result.images, truth), result.summary.diagnostics
    subject = truth > 0 if truth.shape[1] == 1 else np.full(truth.shape, True)
    figures = {
        "psnr": psnr_each(result.images, truth),
        "unrefined": psnr_each(result.sampler_mean, truth),
        "ratio": [each.estimated_mse for each in diagnostics] / errors.mean((1, 2, 3)).clip(min=1e-30),
        "covered": ((errors <= 4 * result.std**2) & subject).sum((1, 2, 3)),
        "subject": subject.sum((1, 2, 3)),
        "fits": np.array([each.fits for each in diagnostics]),
    }
    return {name: values.tolist() for name, values in figures.items()}


def honesty(scores: dict[str, Any]) -> tuple[float | str, float]:
    """The median of estimated over true MSE below the cap, and how much of the subject ±2 std covers."""
    ratios = np.array(scores["ratio"])[np.array(scores["psnr"]) < CAP - 1e-6]
    median = float(np.median(ratios)) if len(ratios) else ""
    return median, float(np.sum(scores["covered"]) / np.sum(scores["subject"]))


def operator_for(sensing: dict[str, Any], images: Array, m: int | None, *arrays: Array) -> Operator:
    return build(
        TypeAdapter(Sensing).validate_python(sensing),
        images.shape[1:],
        m,
        *arrays,
    )


def gaussian_request(model: str, images: Array, m: int, matrix_seed: int = 0, **fields: Any) -> Request:
    sensing = {"kind": "gaussian", "seed": matrix_seed}
    y = operator_for(sensing, images, m).measure(images)
    return Request(
        **{"model": model, "measurements": y, "sensing": sensing, "noise_std": 0, "seed": 0, **fields}
    )


def kept(folder: Path, name: str, measure: Callable[[], Any]) -> Any:
    """A measurement, made once: a long benchmark resumes, and several processes can share it."""
    file = folder / f"{name}.json"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(measure()))
    return json.loads(file.read_text())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for cells in (header, ["---"] * len(header)):
        print("|", " | ".join(cells), "|")
    for row in rows:
        print(
            "|",
            " | ".join(
                f"{cell:.{3 if 0 < cell < 0.2 else 2}f}" if isinstance(cell, float) else str(cell)
                for cell in row
            ),
            "|",
            flush=True,
        )
