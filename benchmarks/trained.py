"""A model from `genrecon train` against total variation, on images that it has not seen.

genrecon train /usr/share/datasets/fashion-mnist --name fashion
python -m benchmarks.trained fashion /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from benchmarks.baselines import total_variation
from genrecon.client import Sensor
from genrecon.engine import Engine
from genrecon.priors.registry import Registry
from genrecon.schema.base import Shape
from genrecon.schema.places import DEFAULT_MODELS_DIR
from genrecon.schema.request import Request
from genrecon.training.images import Source, load_images


def unit_images(source: Source, shape: Shape) -> np.ndarray:
    return (load_images(source, size=shape[1:], channels=shape[0]).float().numpy() + 1) / 2


def psnr(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Of each image in [0, 1], capped at 48 dB."""
    errors = np.square(found.reshape(truth.shape) - truth).mean(axis=(1, 2, 3))
    return -10 * np.log10(np.maximum(errors, 10**-4.8))


def lead(ours: np.ndarray, theirs: np.ndarray) -> str:
    """The mean difference and its standard error."""
    gain = ours - theirs
    return f"{gain.mean():+.1f} ± {gain.std(ddof=1) / len(gain) ** 0.5:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("test", help="unseen images, in a form that `genrecon train` reads")
    parser.add_argument("--models-dir", type=Path, default=DEFAULT_MODELS_DIR)
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--m", type=int, default=98)
    args = parser.parse_args()
    registry = Registry([args.models_dir])
    shape = registry.load(args.model).manifest.shape
    truth = unit_images(args.test, shape)[: args.images]
    sensor = Sensor({"kind": "gaussian", "seed": 0}, shape, args.m)
    y = sensor.measure(truth)
    flat = psnr(total_variation(torch.tensor(sensor.matrix()), torch.tensor(y), shape).numpy(), truth)
    result = Engine(registry).reconstruct(
        Request(model=args.model, sensing=sensor.spec, measurements=y, seed=0)
    )
    chains, default = psnr(result.sampler_mean, truth), psnr(result.images, truth)
    print("| model | total variation | the chains' mean | default | its lead over total variation |")
    print("| --- | --- | --- | --- | --- |")
    print(
        f"| `{args.model}` | {flat.mean():.1f} | {chains.mean():.1f} | {default.mean():.1f} |"
        f" {lead(default, flat)} |"
    )


if __name__ == "__main__":
    main()
