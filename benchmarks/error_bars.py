"""`natural` on every operator and noise: whether its error bars are true, and what undeclared noise costs."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.scenes import (
    gapped_operators,
    kept,
    operator_for,
    print_table,
    psnr,
    read_pictures,
    usual_operators,
    with_noise,
)
from genrecon.engine import Engine
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request

NOISES = (None, 40, 20)


def measure(engine: Engine, truth: Array, case: tuple, decibels: int | None, declared: bool) -> list[float]:
    sensing, m, arrays = case
    y, std = with_noise(operator_for(sensing, truth, m, *arrays).measure(truth), decibels)
    fields = {"shape": truth.shape[1:], "noise_std": std if declared else None, "seed": 0}
    result = engine.reconstruct(Request(model="natural", measurements=y, sensing=sensing, **fields), *arrays)
    errors, claimed = (
        (result.images - truth) ** 2,
        [each.estimated_mse for each in result.summary.diagnostics],
    )
    ratio = np.median(claimed / errors.mean((1, 2, 3)))
    return [psnr(result.images, truth), float(ratio), float(np.mean(errors <= 4 * result.std**2))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, help="a folder of them, such as Set11")
    parser.add_argument("--images", type=int, default=6)
    parser.add_argument("--only", nargs="+", help="the names of some operators")
    parser.add_argument("--side", type=int, default=128)
    parser.add_argument(
        "--out", type=Path, default=Path("out/error-bars"), help="finished cells are kept here"
    )
    args = parser.parse_args()
    engine, truth = Engine(), np.concatenate(read_pictures(args.photographs, side=args.side)[: args.images])

    def row(name: str, case: tuple) -> list[str]:
        def cell(decibels: int | None, declared: bool) -> list[float]:
            return kept(
                args.out,
                f"{name}-{decibels}-{declared}",
                partial(measure, engine, truth, case, decibels, declared),
            )

        cells = np.array([[cell(decibels, declared) for declared in (True, False)] for decibels in NOISES])
        quality, ratio, covered = cells.transpose(2, 0, 1)
        costs = [f"{untold - told:+.2f}" for told, untold in quality]
        return [name, f"{ratio.min():.2f} to {ratio.max():.2f}", f"{covered.min():.1%}", *costs]

    header = [
        "operator",
        "estimated / true MSE",
        "±2 std covers, least",
        "undeclared: no noise",
        "40 dB",
        "20 dB",
    ]
    operators = usual_operators(args.side) | gapped_operators(args.side)
    print_table(header, (row(name, operators[name]) for name in args.only or operators))


if __name__ == "__main__":
    main()
