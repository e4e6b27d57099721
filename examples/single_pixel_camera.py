"""A single-pixel camera with your own 0/1 patterns and unknown noise. Start `genrecon serve` first."""

from pathlib import Path

import numpy as np

from genrecon.client import Client
from genrecon.files.pictures import read_picture, write_png

rng = np.random.default_rng(0)
scene = read_picture(Path(__file__).with_name("digit.png"), (1, 28, 28))

# In place of these two lines, show each pattern on the mirror array and read the photodiode.
patterns = rng.integers(0, 2, (150, 28, 28), dtype=np.uint8)
readings = (patterns * scene).sum(axis=(1, 2)) + 0.2 * rng.standard_normal(150)

with Client() as client:
    result = client.reconstruct(readings, model="mnist-vae", sensing=patterns.reshape(150, -1), progress=True)

for notice in result.summary.warnings:
    print("warning:", notice.message)
print(f"estimated noise {result.summary.resolved.noise_std[0]:.2f}")
print(f"PSNR {-10 * np.log10(np.mean((result.images[0] - scene) ** 2)):.1f} dB")
Path("camera.png").write_bytes(write_png(np.stack([scene, result.images[0]]), zoom=8))
