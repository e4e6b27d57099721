"""Every sampler at its defaults: the table of docs/samplers.md.

python -m benchmarks.samplers mnist.npz [--url URL]
"""

import argparse
import time
from contextlib import closing

import numpy as np
import torch

from genrecon.client import Client
from genrecon.engine import Engine
from genrecon.experiments.report import table
from genrecon.operators import build
from genrecon.schema.request import Recipe
from genrecon.schema.sampler import SPECS
from genrecon.schema.sensing import Gaussian


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="an .npz whose `test` holds uint8 images, N × C × H × W")
    parser.add_argument("--model", default="mnist-vae")
    parser.add_argument("--m", type=int, default=157)
    parser.add_argument("--images", type=int, default=8)
    parser.add_argument("--samplers", nargs="+", default=list(SPECS), choices=SPECS)
    parser.add_argument(
        "--url", help="take the images and diagnostics from this server; times stay in-process"
    )
    arguments = parser.parse_args()

    # Process time on one thread is hardly disturbed by whatever else the host is doing.
    torch.set_num_threads(1)
    truth = np.load(arguments.data)["test"][: arguments.images] / 255
    sensing = Gaussian(seed=0)
    y = build(sensing, truth.shape[1:], arguments.m).measure(truth)

    rows = []
    with closing(Engine(device="cpu")) as engine:
        for name in arguments.samplers:
            spec = SPECS[name]()
            recipe = Recipe(model=arguments.model, sensing=sensing, sampler=spec, refine="none", seed=0)
            engine.reconstruct(recipe.model_copy(update={"sampler": SPECS[name](steps=2)}).on(y[:1]))
            start = time.process_time()
            engine.reconstruct(recipe.on(y[:1]))
            seconds = time.process_time() - start

            if arguments.url is None:
                result = engine.reconstruct(recipe.on(y))
            else:
                with Client(arguments.url) as client:
                    result = client.reconstruct(y, **dict(recipe))
            psnr = -10 * np.log10(np.square(result.images - truth).mean((1, 2, 3)))
            diagnostics = result.summary.diagnostics
            sizes = [each.image_ess for each in diagnostics if each.image_ess is not None]
            ratios = [each.image_r_hat for each in diagnostics if each.image_r_hat is not None]
            rows.append(
                [
                    f"`{name}`",
                    f"{spec.steps} × {spec.chains}",
                    f"{psnr.mean():.1f}",
                    f"{psnr.min():.1f}",
                    f"{seconds:.1f}",
                    f"{np.median(sizes) / seconds:.0f}" if sizes else "",
                    f"{np.median(ratios):.2f}" if ratios else "",
                    str(len({image for warning in result.summary.warnings for image in warning.images})),
                ]
            )
    print(table(["sampler", "steps × chains", "PSNR", "worst", "seconds", "ESS/s", "R-hat", "warned"], rows))


if __name__ == "__main__":
    main()
