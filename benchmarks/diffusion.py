"""google/ddpm-cifar10-32 as a model, beside the bundled ones, on photographs shrunk to 32 × 32.

    python -m benchmarks.diffusion CBSD68

Use pictures that are not from CIFAR-10, which it was trained on. It needs genrecon[diffusers] and the hub.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from benchmarks.trained import lead, psnr, unit_images
from genrecon.cli.local import local_server
from genrecon.client import Client
from genrecon.supervisor.processes import GENRECON

PIPELINE, NAME, SHAPE = "hf:google/ddpm-cifar10-32", "ddpm-cifar10-32", (3, 32, 32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--images", type=int, default=12)
    parser.add_argument("--m", type=int, nargs="+", default=[96, 384])
    args = parser.parse_args()
    truth = unit_images(args.pictures, SHAPE)[: args.images]
    with tempfile.TemporaryDirectory() as models:
        subprocess.run([*GENRECON, "models", "import", PIPELINE, f"--models-dir={models}"], check=True)
        with local_server(None, f"--models-dir={models}") as server, Client(server.url) as client:
            print(f'| m | `cifar10-vae` | `natural` | `{NAME}` | `refine: "none"` | lead over `natural` |')
            print("| --- | --- | --- | --- | --- | --- |")
            for m in args.m:
                sensor = client.sensor(NAME, {"kind": "gaussian", "seed": 0}, m, shape=SHAPE)
                request = {"sensing": sensor, "pixel_range": (0, 1), "seed": 0}
                runs = [("cifar10-vae", "auto"), ("natural", "auto"), (NAME, "auto"), (NAME, "none")]
                scores = [
                    psnr(
                        client.reconstruct(
                            sensor.measure(truth), model=model, refine=refine, **request
                        ).images,
                        truth,
                    )
                    for model, refine in runs
                ]
                means = " | ".join(f"{score.mean():.1f}" for score in scores)
                print(f"| {m} | {means} | {lead(scores[2], scores[1])} |", flush=True)


if __name__ == "__main__":
    main()
