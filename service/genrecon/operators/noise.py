"""The noise of a simulated instrument."""

import numpy as np

from genrecon.schema.arrays import Array
from genrecon.schema.base import LARGEST, InputError


def add_noise(readings: Array, noise_std: float, seed: int | None = None) -> Array:
    """Adds independent Gaussian noise, from a stream that no matrix of the same seed is drawn from."""
    if not 0 <= noise_std <= LARGEST:
        raise InputError(f"noise_std: give a finite number that is not negative, not {noise_std}")
    stream = np.random.default_rng(seed).spawn(1)[0]
    noise = stream.standard_normal(readings.shape)
    if np.iscomplexobj(readings):
        return readings + noise_std * (noise + 1j * stream.standard_normal(readings.shape))
    return readings + noise_std * noise
