"""Two published generators, imported by the code in docs/models.md, against Adam on the same generator.

    python -m benchmarks.imported CHECKPOINTS MNIST.npz

CHECKPOINTS is a folder with mlp-gan.ckpt and conv-vae.pt. MNIST.npz holds `train` and `test`.
"""

import argparse
import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.trained import lead, psnr, unit_images
from genrecon.cli.local import local_server
from genrecon.client import Client
from genrecon.supervisor.processes import environment

MANUAL = Path(__file__).parents[1] / "docs" / "models.md"
# Adam minimises F + prior_weight * |z|^2 / 2 with beta 1; with beta left out, the posterior's energy.
OBJECTIVES = [{}, *({"beta": 1, "prior_weight": weight} for weight in (0.002, 0.02, 0.2))]
ADAM = [
    {"name": "adam", "steps": 1000, "chains": 4, "step_size": rate, **objective}
    for rate, objective in itertools.product((0.02, 0.1), OBJECTIVES)
]


def documented_steps() -> str:
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    return next(block for block in blocks if "mlp-gan.ckpt" in block)


def score(client: Client, model: str, images: np.ndarray, m: int, **fields: object) -> np.ndarray:
    sensor = client.sensor(model, {"kind": "gaussian", "seed": 0}, m)
    truth = unit_images(images, client.model(model).shape)
    result = client.reconstruct(sensor.measure(truth), model=model, sensing=sensor, seed=0, **fields)
    return psnr(result.images, truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", type=Path)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--m", type=int, default=98)
    args = parser.parse_args()
    with np.load(args.mnist) as data:
        tuning, test = data["train"][-136:], data["test"][: args.images]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        np.save(folder / "digits.npy", tuning[8:])
        for name in ("mlp-gan.ckpt", "conv-vae.pt"):
            (folder / name).symlink_to(args.checkpoints.resolve() / name)
        with local_server(None, f"--models-dir={folder / 'models'}") as server, Client(server.url) as client:
            env = environment() | {"GENRECON_MODELS_DIR": str(folder / "models")}
            subprocess.run([sys.executable, "-c", documented_steps()], cwd=folder, env=env, check=True)
            while len({"mlp-gan", "conv-vae"} & {model.name for model in client.models()}) < 2:
                time.sleep(0.5)
            print('| generator | Adam | default, `refine: "none"` | default | its lead | Adam\'s setting |')
            print("| --- | --- | --- | --- | --- | --- |")
            for model in ("mlp-gan", "conv-vae"):
                tried = [
                    score(client, model, tuning[:8], args.m, sampler=s, refine="none").mean() for s in ADAM
                ]
                best = ADAM[int(np.argmax(tried))]
                adam = score(client, model, test, args.m, sampler=best, refine="none")
                chains = score(client, model, test, args.m, refine="none")
                default = score(client, model, test, args.m)
                setting = ", ".join(f"{key} {value}" for key, value in list(best.items())[3:])
                print(
                    f"| `{model}` | {adam.mean():.1f} | {chains.mean():.1f} | {default.mean():.1f} |"
                    f" {lead(default, adam)} | {setting} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
