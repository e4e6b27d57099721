"""What fine-tuning `natural` on 25 brain images gains on 25 others, from radial samples of k-space.

    python -m benchmarks.fine_tuned brain50.npz

The file holds `images` [50, 256, 256] and `mask_10` to `mask_30`, with zero frequency at [0, 0].
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.trained import lead, psnr
from genrecon.cli.local import local_server
from genrecon.client import Client
from genrecon.supervisor.processes import GENRECON

SEEN = 25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("brains", type=Path)
    parser.add_argument("--images", type=int, default=25, help="how many of the unseen ones")
    parser.add_argument(
        "--models-dir", type=Path, help="keeps the model `brains`, and uses one that is there"
    )
    args = parser.parse_args()
    data = np.load(args.brains)
    unseen = data["images"][SEEN:][-args.images :, None] / 255
    with tempfile.TemporaryDirectory() as scratch:
        models, seen = args.models_dir or Path(scratch, "models"), Path(scratch, "brains.npy")
        np.save(seen, data["images"][:SEEN, None])
        if not (models / "brains").exists():
            train = ["train", str(seen), "--name=brains", "--from=natural", f"--models-dir={models}"]
            subprocess.run([*GENRECON, *train], check=True)
        with local_server(None, f"--models-dir={models}") as server, Client(server.url) as client:
            print("| k-space | `natural` | fine-tuned | gain |\n| --- | --- | --- | --- |")
            for percent in (10, 20, 30):
                sensing = {"kind": "fourier", "mask": data[f"mask_{percent}"], "image": "real"}
                sensor = client.sensor("natural", sensing, shape=unseen.shape[1:])
                request = {"sensing": sensor, "pixel_range": (0, 1), "seed": 0}
                before, after = (
                    psnr(client.reconstruct(sensor.measure(unseen), model=model, **request).images, unseen)
                    for model in ("natural", "brains")
                )
                print(
                    f"| {percent}% | {before.mean():.2f} | {after.mean():.2f} | {lead(after, before)} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
