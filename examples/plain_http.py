"""Recover a drawn 0 from 98 measurements, with NumPy and HTTP alone. Start `genrecon serve` first."""

import json
from urllib.request import Request, urlopen

import numpy as np

row, col = np.mgrid[-14:14, -14:14]
x = np.clip(2 - 8 * abs(np.hypot(row / 8.5, (col + row / 4) / 5.5) - 1), 0, 1)  # 28 × 28, in [0, 1]
A = np.random.RandomState(7).standard_normal((98, 784)) / np.sqrt(98)
y = A @ x.ravel()

url, headers = "http://127.0.0.1:8000", {"Content-Type": "application/json", "Prefer": "wait=120"}
body = {"model": "mnist-vae", "measurements": y.tolist(), "sensing": {"kind": "gaussian", "seed": 7}}
job = json.load(urlopen(Request(f"{url}/reconstruct", json.dumps(body).encode(), headers)))
result = json.load(urlopen(f"{url}/jobs/{job['id']}/result"))
print(f"PSNR {-10 * np.log10(np.mean((result['images'][0][0] - x) ** 2)):.1f} dB")
