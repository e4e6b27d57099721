"""Users' usual mistakes under default settings: how often the result is right, or warned of, or honest."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.scenes import kept, load_images, operator_for, print_table, read_pictures
from genrecon.engine import Engine
from genrecon.operators import array_id
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request

# A picture counts as right from here on, and an error bar as honest within this factor.
RIGHT_DB, HONEST = 35, 3


class Case(NamedTuple):
    sensing: dict[str, Any]
    m: int | None
    said: dict[str, Any] | None = None  # what the request gets wrong of `sensing`
    change: Callable[[Array], Array] = lambda y: y
    arrays: tuple[Array, Array] | None = None  # the true one and the one that is sent


def blur(width: float) -> Array:
    bell = np.exp(-(np.arange(-4, 5) ** 2) / 2 / width**2)
    return np.outer(bell, bell) / bell.sum() ** 2


def cases(shape: tuple[int, ...]) -> Iterator[tuple[str, Case]]:
    n = int(np.prod(shape))
    gaussian = {"kind": "gaussian", "seed": 0} | ({"block": 32} if shape[1] > 32 else {})
    mask, m = {"kind": "mask", "seed": 0}, n // 4
    right, wrong = blur(1.0), blur(1.1)
    blurring = {"kind": "convolution", "kernel": array_id(right)}

    def rounded(y: Array) -> Array:
        return np.round(255 * y) / 255

    yield "right: Gaussian", Case(gaussian, m)
    yield "right: mask", Case(mask, m)
    yield "right: Hadamard", Case({"kind": "hadamard"}, m)
    yield "right: blur, 8 bits", Case(blurring, None, None, rounded, (right, right))
    yield "Gaussian, wrong seed", Case(gaussian, m, {"seed": 1})
    yield "y times 0.7", Case(gaussian, m, change=lambda y: 0.7 * y)
    yield "y times 0.08", Case(gaussian, m, change=lambda y: 0.08 * y)
    yield "blur of 1.1 said to be 1.0", Case(blurring, None, None, rounded, (wrong, right))
    if shape[0] > 1:
        yield "H, W, C said to be C, H, W", Case(mask | {"layout": "hwc"}, m, {"layout": "chw"})
    yield "mask, wrong seed", Case(mask, m, {"seed": 1})
    yield "Hadamard, wrong order", Case({"kind": "hadamard", "order": "walsh"}, m, {"order": "sequency"})
    yield (
        "mask, top tenth saturated",
        Case(mask, m, change=lambda y: y.clip(max=np.quantile(y, 0.9, 1)[:, None])),
    )


def outcomes(engine: Engine, model: str, truth: Array, name: str, case: Case) -> int:
    """Of right requests, how many are warned of. Of wrong ones, how many mislead."""
    true, sent = ([each] for each in case.arrays) if case.arrays else ([], [])
    y = case.change(operator_for(case.sensing, truth, case.m, *true).measure(truth))
    request = Request(
        model=model, shape=truth.shape[1:], measurements=y, sensing=case.sensing | (case.said or {}), seed=0
    )
    result = engine.reconstruct(request, *sent)
    warned = np.isin(
        np.arange(len(truth)), [image for each in result.summary.warnings for image in each.images]
    )
    if name.startswith("right"):
        return int(warned.sum())
    if model == "natural" and name.startswith("y times"):
        truth = case.change(truth)  # It assumes no range, so its x is that of y = A x.
    error = ((result.images - truth) ** 2).mean((1, 2, 3))
    claimed = np.array([each.estimated_mse for each in result.summary.diagnostics])
    return int((~warned & (error > 10 ** (-RIGHT_DB / 10)) & (error > HONEST * claimed)).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with mnist.npz and cifar_lossless.npz")
    parser.add_argument("photographs", type=Path, help="a folder of them, such as CBSD68")
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--models", nargs="+", default=["mnist-vae", "cifar10-dcgan", "natural"])
    parser.add_argument("--out", type=Path, default=Path("out/mistakes"), help="finished cells are kept here")
    args = parser.parse_args()
    engine, counts = Engine(), {name: dict.fromkeys(args.models, "") for name, _ in cases((3, 32, 32))}
    for model in args.models:
        if model == "natural":
            truth = np.concatenate(read_pictures(args.photographs, "RGB", 96)[: args.images])
        else:
            truth = load_images(args.data, model, args.images)
        for name, case in cases(truth.shape[1:]):
            count = partial(outcomes, engine, model, truth, name, case)
            counts[name][model] = kept(args.out, f"{model}-{args.images}-{name}", count)
    print_table(["request", *args.models], ([name, *row.values()] for name, row in counts.items()))


if __name__ == "__main__":
    main()
