"""How often `fits` is false: for users' usual mistakes, and for the wrong kind of scene."""

import argparse
import gzip
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.scenes import gaussian_request, kept, load_images, print_table, psnr, score
from genrecon.engine import Engine
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request

# What was measured, given x in [0, 1], and what the request then gets wrong.
MISTAKES = {
    "nothing wrong": (lambda x: x, {}),
    "wrong seed": (lambda x: x, {"sensing": {"kind": "gaussian", "seed": 1}}),
    "was [-1, 1]": (lambda x: 2 * x - 1, {}),
    "said [-1, 1]": (lambda x: x, {"pixel_range": (-1, 1)}),
    "was [0, 255]": (lambda x: 255 * x, {}),
    "said [0, 255]": (lambda x: x, {"pixel_range": (0, 255)}),
}


def flagged(engine: Engine, model: str, truth: Array, m: int, mistake: str, noise_std: float | None) -> int:
    measured, fields = MISTAKES[mistake]
    # The fit is judged before refinement, so leaving that out only saves time.
    request = gaussian_request(model, measured(truth), m, refine="none", noise_std=noise_std, **fields)
    result = engine.reconstruct(request)
    return sum(not each.fits for each in result.summary.diagnostics)


def from_deepinv(engine: Engine, model: str, truth: Array, m: int) -> float:
    import deepinv

    y = deepinv.physics.CompressedSensing(m, truth.shape[1:])(
        torch.tensor(truth, dtype=torch.float32)
    ).numpy()
    sensing = {"kind": "gaussian", "rng": "torch-cpu", "seed": 67280421310721}
    return psnr(
        engine.reconstruct(Request(model=model, measurements=y, sensing=sensing, seed=0)).images, truth
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with mnist.npz and cifar_lossless.npz")
    parser.add_argument("--model", default="mnist-vae")
    parser.add_argument("--m", type=int, default=49)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--clothes", type=Path, help="Fashion-MNIST's t10k-images-idx3-ubyte.gz")
    parser.add_argument("--out", type=Path, default=Path("out/mistakes"), help="finished cells are kept here")
    args = parser.parse_args()
    engine, truth = Engine(), load_images(args.data, args.model, args.images)
    prefix = f"{args.model}-{args.m}-{args.images}"

    def row(noise_std: float | None) -> list[object]:
        count = partial(flagged, engine, args.model, truth, args.m, noise_std=noise_std)
        counts = [kept(args.out, f"{prefix}-{name}-{noise_std}", partial(count, name)) for name in MISTAKES]
        return [f"`{args.model}`", args.m, "left out" if noise_std is None else noise_std, *counts]

    print_table(["model", "m", "`noise_std`", *MISTAKES], map(row, (0, None)))
    theirs = from_deepinv(engine, args.model, truth[:4], 4 * args.m)
    print(f"\ndeepinv's own measurements, from its seed: {theirs:.1f} dB at m = {4 * args.m}")
    if args.clothes:
        clothes = np.frombuffer(gzip.decompress(args.clothes.read_bytes()), np.uint8, offset=16)
        clothes = clothes.reshape(-1, 1, 28, 28)[: args.images] / 255
        found = score(engine.reconstruct(gaussian_request(args.model, clothes, 2 * args.m)), clothes)
        print(
            f"Clothes at m = {2 * args.m}: {len(clothes) - sum(found['fits'])} of {len(clothes)} flagged, "
            f"{np.mean(found['psnr']):.1f} dB, estimated / true MSE {np.median(found['ratio']):.2f}"
        )


if __name__ == "__main__":
    main()
