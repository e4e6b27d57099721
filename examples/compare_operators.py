"""One picture under three operators, as jobs that run together. Start `genrecon serve` first."""

from pathlib import Path

import numpy as np

from genrecon.client import Client, Sensor
from genrecon.files.pictures import read_picture

x = read_picture(Path(__file__).with_name("digit.png"), (1, 28, 28))
sensors = [
    Sensor({"kind": "bernoulli", "seed": 1}, x.shape, m=196),
    Sensor({"kind": "hadamard"}, x.shape, m=196),
    Sensor({"kind": "downsample", "factor": 2}, x.shape),
]
requests = [
    {"measurements": A.measure(x), "model": "mnist-vae", "sensing": A, "noise_std": 0} for A in sensors
]

with Client() as client:
    for A, result in zip(sensors, client.reconstruct_many(requests), strict=True):
        print(f"{A.spec.kind:10} m = {A.m}: PSNR {-10 * np.log10(np.mean((result.images - x) ** 2)):.1f} dB")
