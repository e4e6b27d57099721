"""Coil sensitivities from the fully sampled middle of k-space: ESPIRiT (Uecker et al., 2014)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from genrecon.operators.cancelling import pieces
from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError

# The paper's values: the sides of the calibration region and of a kernel, the share of the largest singular
# value that spans the signal, and the eigenvalue below which a pixel lies outside the object.
CALIBRATION, KERNEL, SIGNAL, OUTSIDE = 24, 6, 0.02, 0.9
SMALLEST_CALIBRATION = 8
POWER_ITERATIONS = 12


def espirit(spectrum: Array, sampled: Array) -> Array:
    """[coils, H, W] from k-space of that shape, with zero frequency and the image's origin at index 0.

    The maps have unit norm inside the object and are zero outside. They take up the image's smooth phase.
    """
    coils, height, width = spectrum.shape
    down, across = _calibration_region(sampled)
    centre = spectrum[:, down[:, None], across]
    centre = (centre / (abs(centre).max() or 1)).astype(np.complex64)
    side = min(KERNEL, len(down) // 2, len(across) // 2)
    patches = sliding_window_view(centre, (side, side), axis=(1, 2)).transpose(1, 2, 0, 3, 4)
    _, singular, kernels = np.linalg.svd(patches.reshape(-1, coils * side * side), full_matrices=False)
    kernels = kernels[singular >= SIGNAL * singular[0]].reshape(-1, coils, side, side)

    # Each pixel's coils × coils operator is a trigonometric polynomial, whose coefficients are the
    # kernels' cross-correlations.
    lags = np.fft.fftfreq(2 * side, 1 / (2 * side))
    coarse = np.fft.fft2(kernels, (2 * side, 2 * side))
    correlations = np.fft.ifft2(np.einsum("kahw,kbhw->abhw", coarse, coarse.conj())) / side**2
    right = correlations @ _waves(lags, width).T

    tapered = centre * np.outer(*(np.hanning(len(axis) + 2)[1:-1] for axis in (down, across)))
    blurred = _waves(down, height) @ tapered.astype(np.complex64) @ _waves(across, width).T
    maps = np.empty((height, width, coils), np.complex64)
    waves = _waves(lags, height)
    for rows in pieces(height, 4 * width * coils**2):
        operator = np.ascontiguousarray(np.tensordot(waves[rows], right, (1, 2)).transpose(0, 3, 1, 2))
        # Power iteration keeps the phase of its start, which is that of the low-resolution image.
        vector = blurred[:, rows].transpose(1, 2, 0)[..., None]
        for _ in range(POWER_ITERATIONS):
            vector = operator @ vector
            value = np.linalg.norm(vector, axis=2, keepdims=True)
            vector /= value + 1e-30
        maps[rows] = (vector * (value > OUTSIDE))[..., 0]
    if not maps.any():
        raise InputError("sensing.coils: the middle of k-space shows no object; check sensing.centered")
    return maps.transpose(2, 0, 1)


def _waves(frequencies: Array, size: int) -> Array:
    return np.asarray(np.exp(2j * np.pi * np.outer(np.arange(size), frequencies) / size), np.complex64)


def _calibration_region(sampled: Array) -> tuple[Array, Array]:
    """The frequencies along each axis of the largest fully sampled rectangle around zero."""
    sides = [range(SMALLEST_CALIBRATION, min(CALIBRATION, size) + 1) for size in sampled.shape]
    for rows, columns in sorted(((r, c) for r in sides[0] for c in sides[1]), key=np.prod, reverse=True):
        down, across = np.arange(rows) - rows // 2, np.arange(columns) - columns // 2
        if sampled[down[:, None], across].all():
            return down, across
    raise InputError(
        f"sensing.coils: 'auto' needs the {SMALLEST_CALIBRATION} × {SMALLEST_CALIBRATION} samples around "
        "zero frequency; check sensing.centered, or upload the sensitivities"
    )
