"""Time and memory on sizes that nothing was tuned to: more images, steps and m; a 64 × 64 colour DCGAN."""

import argparse
import resource
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.scenes import gaussian_request, load_images, operator_for, print_table, psnr
from benchmarks.speed import timed
from genrecon.engine import Engine
from genrecon.priors.folder import Model
from genrecon.priors.generator import fast_dtype
from genrecon.priors.networks import Dcgan, Denoiser
from genrecon.schema.manifest import DcganSpec, Layer, Manifest
from genrecon.schema.request import Request


def large_model() -> Model:
    """The PyTorch tutorial's generator with untrained weights, which cost the same as trained ones."""
    layers = (
        Layer(channels=512, stride=1, padding=0),
        *(Layer(channels=count) for count in (256, 128, 64, 3)),
    )
    manifest = Manifest(
        name="large", shape=(3, 64, 64), latent=100, generator=DcganSpec(layers=layers), model_error=0.05
    )
    networks = (Dcgan(100, layers, manifest.shape), Denoiser(32, 3))
    return Model(manifest, *(network.eval().requires_grad_(False) for network in networks))


def cases() -> Iterator[tuple[str, str, int, int | None, dict[str, Any], dict[str, Any]]]:
    gaussian, short = {"kind": "gaussian", "seed": 5}, {"sampler": {"steps": 50}, "refine": "none"}
    yield "3 digits, 50 steps, m = 60, unrefined", "mnist-vae", 3, 60, gaussian, short
    yield "10 × the images", "mnist-vae", 30, 60, gaussian, short
    yield "10 × the steps", "mnist-vae", 3, 60, gaussian, {**short, "sampler": {"steps": 500}}
    yield "10 × m", "mnist-vae", 3, 600, gaussian, short
    yield "with VAMP", "mnist-vae", 3, 60, gaussian, {**short, "refine": "auto"}
    yield (
        "with the residual step (mask)",
        "mnist-vae",
        3,
        60,
        {"kind": "mask", "seed": 5},
        {**short, "refine": "auto"},
    )
    once = {"sampler": {"steps": 20}}
    yield (
        "64 × 64 colour, 20 steps, Gaussian m = 1,500, unrefined",
        "large",
        1,
        1500,
        gaussian,
        {**once, "refine": "none"},
    )
    yield "the same again, A cached, with VAMP", "large", 1, 1500, gaussian, once
    yield "Hadamard m = 6,000, residual step", "large", 1, 6000, {"kind": "hadamard"}, once
    yield "mask m = 6,000, residual step", "large", 1, 6000, {"kind": "mask", "seed": 5}, once
    yield "downsample by 4, residual step", "large", 1, None, {"kind": "downsample", "factor": 4}, once


def sizes() -> Iterator[list[object]]:
    engine = Engine()
    models = {"large": large_model(), "mnist-vae": engine.registry.load("mnist-vae")}
    engine.registry.load = models.__getitem__
    warmed = set()
    for label, name, count, m, sensing, fields in cases():
        if name not in warmed:
            warmed.add(name)
            yield [f"first use of `{name}`: the bank of starts", timed(lambda: engine.warm(name).bank)[0], ""]  # noqa: B023
        images = np.random.RandomState(0).rand(count, *models[name].manifest.shape)
        request = Request(
            model=name,
            measurements=operator_for(sensing, images, m).measure(images),
            sensing=sensing,
            **fields,
        )
        seconds = timed(partial(engine.reconstruct, request))[0]
        yield [label, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024]
    for label, arguments in {
        "`genrecon --help`": ["-m", "genrecon.cli", "--help"],
        "importing the client": ["-c", "import genrecon.client"],
    }.items():
        yield [
            label,
            timed(partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True))[0],
            "",
        ]


def precision(data: Path, count: int) -> Iterator[list[object]]:
    """A CPU without bfloat16 hardware emulates it, slowly but with the same rounding."""
    truth = load_images(data, "mnist-vae", count)
    for dtype in (
        torch.float32,
        fast_dtype(torch.device("cuda")) if torch.cuda.is_available() else torch.bfloat16,
    ):
        result = Engine(dtype=dtype).reconstruct(gaussian_request("mnist-vae", truth, 98))
        yield [str(dtype), psnr(result.sampler_mean, truth), psnr(result.images, truth)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--precision", type=Path, metavar="DATA", help="compare precisions instead, on DATA/mnist.npz"
    )
    parser.add_argument("--images", type=int, default=64, help="for --precision")
    args = parser.parse_args()
    if args.precision:
        print_table(["precision", "unrefined, dB", "default, dB"], precision(args.precision, args.images))
    else:
        print_table(["work", "seconds", "the process's peak so far, MB"], sizes())


if __name__ == "__main__":
    main()
