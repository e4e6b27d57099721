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


def detected(
    signal: Array,
    noise_std: float,
    seed: int | None = None,
    gain: float = 1.0,
    offset: float = 0.0,
    poisson_factor: float | None = None,
) -> Array:
    """gain · signal, counted in photons of the size `poisson_factor` if given, plus offset and noise."""
    signal = gain * signal
    if poisson_factor is not None:
        signal = _photon_counts(signal, poisson_factor, seed)
    return add_noise(signal + offset, noise_std, seed)


def _photon_counts(signal: Array, photon: float, seed: int | None) -> Array:
    # Fast transforms leave rounding errors just below 0.
    if np.iscomplexobj(signal) or signal.min() < -1e-9 * signal.max():
        raise InputError("poisson_factor: photon counts need an operator whose readings are never negative")
    if not (photon > 0 and signal.max() / photon <= LARGEST):
        raise InputError(f"poisson_factor: give the size of one photon in y's units, not {photon}")
    # The Gaussian noise of the same seed comes from the first child of this stream.
    stream = np.random.default_rng(seed).spawn(2)[1]
    return np.asarray(photon * stream.poisson(signal.clip(min=0) / photon), dtype=float)
