"""Refinement against none on every kind of operator, with no noise, declared noise and undeclared noise."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.baselines import total_variation
from benchmarks.scenes import honesty, kept, load_images, operator_for, print_table, psnr, score
from genrecon.engine import Engine
from genrecon.operators import array_id
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request

NOISES = [(None, True), *((snr, declared) for declared in (True, False) for snr in (40, 20, 10))]


def operators(n: int, m: int) -> dict[str, tuple[dict, int | None, Array | None]]:
    random = np.random.RandomState(0)
    uneven = random.standard_normal((m, n)) * np.logspace(-1, 1, m)[:, None]
    uneven = np.vstack([uneven, uneven[:8]])
    return {
        "gaussian": ({"kind": "gaussian", "seed": 0}, m, None),
        "bernoulli, 0/1": ({"kind": "bernoulli", "seed": 0, "values": "binary"}, m, None),
        "hadamard": ({"kind": "hadamard"}, m, None),
        "mask": ({"kind": "mask", "seed": 0}, 2 * m, None),
        "downsample": ({"kind": "downsample", "factor": 4}, None, None),
        "matrix, uneven and repeated rows": ({"kind": "matrix", "id": array_id(uneven)}, None, uneven),
    }


def measure(
    engine: Engine, model: str, truth: Array, case: tuple, snr: int | None, declared: bool, **fields: str
) -> dict:
    sensing, m, matrix = case
    arrays = [] if matrix is None else [matrix]
    y = operator_for(sensing, truth, m, *arrays).measure(truth)
    noise = 0.0 if snr is None else float(np.sqrt((y**2).mean()) * 10 ** (-snr / 20))
    y = y + noise * np.random.RandomState(1).standard_normal(y.shape)
    request = Request(
        model=model, measurements=y, sensing=sensing, noise_std=noise if declared else None, seed=0, **fields
    )
    return score(engine.reconstruct(request, *arrays), truth)


def without_denoiser(model: str, truth: Array, m: int) -> list[float]:
    """The residual step on a Gaussian matrix, beside total variation."""
    engine = Engine()
    case = ({"kind": "gaussian", "seed": 0}, m, None)
    matrix = torch.tensor(operator_for(case[0], truth, m).matrix())
    smooth = total_variation(matrix, torch.tensor(truth).flatten(1) @ matrix.T, truth.shape[1:])
    return [
        float(np.mean(measure(engine, model, truth, case, None, True, refine="residual")["psnr"])),
        psnr(smooth.numpy(), truth),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with mnist.npz and cifar_lossless.npz")
    parser.add_argument("--model", default="mnist-vae")
    parser.add_argument("--m", type=int, default=98, help="the mask reads twice as many")
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument(
        "--out", type=Path, default=Path("out/operators"), help="finished cells are kept here"
    )
    args = parser.parse_args()
    engine, truth = Engine(), load_images(args.data, args.model, args.images)
    prefix = f"{args.model}-{args.m}-{args.images}"

    def row(name: str, case: tuple) -> list[object]:
        cells = [
            kept(
                args.out,
                f"{prefix}-{case[0]['kind']}-{snr}-{declared}",
                partial(measure, engine, args.model, truth, case, snr, declared),
            )
            for snr, declared in NOISES
        ]
        gains = [f"{np.mean(cell['psnr']) - np.mean(cell['unrefined']):+.1f}" for cell in cells]
        ratios = [ratio for cell in cells if (ratio := honesty(cell)[0])]
        exact = f"{np.mean(cells[0]['psnr']):.1f}"
        covered = f"{min(honesty(cell)[1] for cell in cells):.1%}"
        counts = [cell["fits"].count(False) for cell in cells]
        flagged = f"{max(counts[:5])}; {counts[-1]}"
        return [name, exact, *gains, f"{min(ratios):.1f} to {max(ratios):.1f}", covered, flagged]

    header = [
        "operator",
        "exact, dB",
        "gain, exact",
        "40",
        "20",
        "10",
        "40 undeclared",
        "20 undeclared",
        "10 undeclared",
    ]
    header += ["estimated / true MSE", "±2 std covers, least", "flagged"]
    print_table(header, (row(*each) for each in operators(truth[0].size, args.m).items()))
    ours, theirs = kept(args.out, f"{prefix}-bare", partial(without_denoiser, args.model, truth, args.m))
    print(f"\nGaussian A without the denoiser: {ours:.1f} dB; total variation: {theirs:.1f} dB")


if __name__ == "__main__":
    main()
