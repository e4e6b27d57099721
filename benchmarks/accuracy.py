"""PSNR and the honesty of the error bars, with default settings and Gaussian A, beside the peers."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.baselines import deepinv_csgm, total_variation
from benchmarks.scenes import (
    gaussian_request,
    honesty,
    kept,
    load_images,
    operator_for,
    print_table,
    psnr,
    score,
)
from genrecon.engine import Engine
from genrecon.schema.arrays import Array

BLOCK = 25  # images in one job
DIGITS, PHOTOS = (25, 49, 98, 196), (96, 192, 384, 768)
CASES = {"mnist-vae": (200, DIGITS), "mnist-dcgan": (200, DIGITS), "cifar10-dcgan": (100, PHOTOS)}


def scores(
    engine: Engine, model: str, truth: Array, m: int, noise_std: float | None
) -> dict[str, list[float]]:
    result = engine.reconstruct(gaussian_request(model, truth, m, noise_std=noise_std))
    warned = {image for notice in result.summary.warnings for image in notice.images}
    return {**score(result, truth), "warned": [image in warned for image in range(len(truth))]}


def peer(engine: Engine, model: str, truth: Array, m: int, name: str) -> float:
    torch.manual_seed(0)
    matrix = operator_for({"kind": "gaussian", "seed": 0}, truth, m).matrix()
    matrix, images = (
        torch.tensor(array, dtype=torch.float32, device=engine.device) for array in (matrix, truth)
    )
    if name == "tv":
        found = total_variation(matrix, images.flatten(1) @ matrix.T, truth.shape[1:])
    else:
        found = deepinv_csgm(engine.registry.load(model), matrix, images)
    return psnr(found.cpu().numpy(), truth)


def row(engine: Engine, args: argparse.Namespace, model: str, m: int) -> list[object]:
    truth = load_images(args.data, model, min(args.images, CASES[model][0]))

    def ours(count: int, noise_std: float | None) -> dict[str, Array]:
        blocks = [
            kept(
                args.out,
                f"{model}-{m}-{noise_std}-{at}",
                partial(scores, engine, model, truth[at : at + BLOCK], m, noise_std),
            )
            for at in range(0, min(count, len(truth)), BLOCK)
        ]
        return {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}

    def theirs(name: str, count: int) -> float:
        return kept(
            args.out, f"{model}-{m}-{name}-{count}", partial(peer, engine, model, truth[:count], m, name)
        )

    exact, few = ours(len(truth), 0.0), min(args.peer_images, len(truth))
    cells = [
        f"`{model}`",
        len(truth),
        m,
        exact["psnr"].mean(),
        exact["unrefined"].mean(),
        theirs("tv", len(truth)),
    ]
    cells.append(f"{theirs('deepinv', few):.1f} ({exact['psnr'][:few].mean():.1f})" if few else "")
    unknown = ours(args.undeclared_images, None)["psnr"] if args.undeclared_images else []
    cells.append(f"{(unknown - exact['psnr'][: len(unknown)]).mean():+.2f}" if len(unknown) else "")
    ratio, covered = honesty(exact)
    return [*cells, ratio, f"{covered:.1%}", f"{len(truth) - exact['fits'].sum()}, {exact['warned'].sum()}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with mnist.npz and cifar_lossless.npz")
    parser.add_argument("--models", nargs="+", default=list(CASES), choices=list(CASES))
    parser.add_argument("--m", nargs="+", type=int, help="only these numbers of measurements")
    parser.add_argument("--images", type=int, default=200, choices=range(BLOCK, 201, BLOCK))
    parser.add_argument("--peer-images", type=int, default=200, help="for deepinv, which is slow")
    parser.add_argument("--undeclared-images", type=int, default=200, help="for the run without noise_std")
    parser.add_argument("--out", type=Path, default=Path("out/accuracy"), help="finished cells are kept here")
    args = parser.parse_args()
    engine = Engine()
    header = [
        "model",
        "images",
        "m",
        "default",
        "unrefined",
        "total variation",
        "deepinv CSGM (default, same images)",
    ]
    header += ["`noise_std` left out", "estimated / true MSE", "±2 std covers", "flagged, warned"]
    cases = [(model, m) for model in args.models for m in CASES[model][1] if m in (args.m or [m])]
    print_table(header, (row(engine, args, *case) for case in cases))


if __name__ == "__main__":
    main()
