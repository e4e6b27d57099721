"""The requests that /docs offers. They measure a ring, which the MNIST models take for a zero."""

from typing import Any

import numpy as np

from genrecon.operators import build
from genrecon.schema.sensing import Downsample, Gaussian


def _example(summary: str, sensing: Gaussian | Downsample, m: int, **rest: Any) -> dict[str, Any]:
    rows, columns = np.mgrid[:28, :28] - 13.5
    ring = np.clip(2 - 8 * np.abs(np.hypot(rows / 8.5, columns / 6) - 1), 0, 1)
    y = build(sensing, (1, 28, 28), m).measure(ring)
    described = {"kind": sensing.kind, **sensing.model_dump(exclude_defaults=True)}
    value = {"model": "mnist-vae", "sensing": described, **rest, "measurements": y.round(4).tolist()}
    return {"summary": summary, "value": value}


EXAMPLES = {
    "gaussian": _example("98 Gaussian measurements of a ring", Gaussian(seed=7), 98),
    "downsample": _example("The same ring at 7 × 7 pixels", Downsample(factor=4), 49, noise_std=0.01, seed=0),
}
