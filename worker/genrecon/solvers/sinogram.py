"""What a sinogram shows of the scanner: its axis and noise, a drifting source, stripes and a narrow detector.

Each rests on something that all projections of one object share. `views` is [slices, views, bins].
"""

import numpy as np
from scipy.ndimage import map_coordinates, maximum_filter1d, minimum_filter1d
from scipy.sparse import diags_array
from scipy.sparse.linalg import spsolve

from genrecon.schema.arrays import Array

# Standard errors from which a fault is believed.
CLEAR = 6.0
# Of the mean reading: more than air that is off zero, or a disc that just fits, gives at the detector's end.
EDGE = 0.3
# Fewer views, or bins, cannot tell a fault from the object.
FEWEST = 8
# How many times the noise, and any peak on the other side of the axis, a faulty bin is off by.
HARMFUL = 3.0
# Stripes are believed if their peaks are this many times the error.
STRIPED = 2.5
# The mean resultant length of the views' directions, above which the object's features pass for stripes.
MOST_ALIKE = 0.45
# In bins: the least shift of the axis that matters.
LEAST_SHIFT = 0.05
# Of the fit of the axis. Views over less than 100° give more, and a clipped rim then passes for a shift.
WORST_CONDITION = 18.0
# For the noise: the views that are enough, and the standard errors by which chance may raise it.
MOST_VIEWS, CHANCE = 256, 1.5
# The air at the detector's ends varies by at most this many times that noise.
STIRRED = 4.0


def is_truncated(views: Array) -> bool:
    """Whether much of the object shows at an end of the detector, in a tenth of the views or more."""
    whole = views.mean(0)
    ends = whole[:, [0, -1]].max(1)
    return bool(np.quantile(ends, 0.9) > EDGE * abs(whole).mean() + 2 * _noise(whole))


def rotation_axis(views: Array, degrees: Array) -> float | None:
    """Its bin, if that is clearly not the middle one. The views' centres of mass go round it."""
    count, bins = views.shape[1:]
    if min(count, bins) < FEWEST or is_truncated(views):
        return None
    whole = levelled(views.mean(0, keepdims=True))
    peaks, lone, _ = _stripes(whole)
    whole = (whole - peaks * lone)[0]
    air = (whole.std(0) <= 1.5 * _noise(whole)) & (abs(whole.mean(0)) <= EDGE * abs(whole).mean())
    outside = np.minimum.accumulate(air) | np.minimum.accumulate(air[::-1])[::-1]
    outside = minimum_filter1d(outside, 5 + bins // 32)  # An object's faint rim may pass for air.
    if outside.any():
        whole = (whole - np.median(whole[:, outside])) * ~outside
    angles, middle = np.radians(degrees), (bins - 1) / 2
    orbit = np.stack([np.ones(count), np.cos(angles), np.sin(angles)], 1)
    if np.linalg.cond(orbit) > WORST_CONDITION:
        return None
    centres, weights = whole @ (np.arange(bins) - middle) / (whole.sum(1).mean() or 1), np.linalg.pinv(orbit)
    shift, misfit = weights[0] @ centres, centres - orbit @ (weights @ centres)
    error = np.linalg.norm(weights[0]) * np.linalg.norm(misfit) / np.sqrt(count - 3)
    return round(float(middle + shift), 3) if CLEAR * error + LEAST_SHIFT < abs(shift) < middle else None


def levelled(views: Array) -> Array:
    """Without the source's drift. Every view has the same sum, unless the air at its ends moves with that."""
    ends = 1 + views.shape[2] // 32
    drift, air = (
        each - each.mean(1, keepdims=True)
        for each in (views.mean(2), (views[:, :, :ends] + views[:, :, -ends:]).mean(2) / 2)
    )
    drifts = ((air - drift).var(1) < air.var(1) / 2) & (min(views.shape[1:]) >= FEWEST)
    return np.asarray(views - (drifts[:, None] * drift)[:, :, None])


def without_stripes(views: Array, degrees: Array, centre: float) -> Array:
    """Less the Wiener estimate of each bin's own offset, which the flat field left and which would be a ring.

    The object's own rings show on both sides of the axis, so the stripes' size comes from the difference.
    """
    if min(views.shape[1:]) < FEWEST or abs(np.exp(2j * np.radians(degrees)).mean()) > MOST_ALIKE:
        return views
    bins, (peaks, _, errors) = np.arange(views.shape[2]), _stripes(views)
    curvature = diags_array([-0.5, 1, -0.5], offsets=[0, 1, 2], shape=(len(bins) - 2, len(bins)))
    offsets, gram = np.zeros_like(peaks), curvature @ curvature.T
    for offset, (peak,), (error,) in zip(offsets, peaks, errors, strict=True):
        opposite = map_coordinates(peak, [2 * centre - bins], order=5)
        # A difference's median size is 0.67 times its standard deviation, which is √2 times a peak's.
        size, even = (np.median(abs(peak + sign * opposite)) / 0.954 for sign in (-1, 1))
        if size > max(STRIPED * np.median(error), even / 2):
            objects = 2 * error**2 + 2 * (peak * opposite - 2 * size**2).clip(min=0)
            system = gram + diags_array(1.5 * objects[1:-1] / size**2)
            offset += curvature.T @ spsolve(system.tocsc(), peak[1:-1])
    return np.asarray(views - offsets)


def faulty_bins(views: Array, centre: float) -> Array:
    """[slices, 1, bins], bool. A thin tube around the axis looks the same, but on both sides of it."""
    bins, (peaks, lone, _) = np.arange(views.shape[2]), _stripes(views)
    nearby = maximum_filter1d(abs(peaks), 3)
    opposite = np.rint(2 * centre - bins).astype(int).clip(0, bins[-1])
    return np.asarray(lone & (abs(peaks) > HARMFUL * np.maximum(nearby[:, :, opposite], _noise(views))))


def least_noise(views: Array, residual: Array, degrees: Array, centre: float) -> Array:
    """[slices]: its variance, or 0 unless the whole object stays within the detector.

    The pixels' grid makes the `views` inconsistent too, and an unfinished estimate its `residual`.
    """
    if min(views.shape[1:]) < FEWEST or is_truncated(views):
        return np.zeros(len(views))
    some = np.s_[:: -(-len(degrees) // MOST_VIEWS)]
    found = _inconsistency(np.stack([views[:, some], residual[:, some]]), degrees[some], centre).min(0)
    return np.asarray(found * (views[:, :, [0, -1]].var(1).max(1) < STIRRED * found))


def _inconsistency(views: Array, degrees: Array, centre: float) -> Array:
    """The variance of what no object can give, less what chance may add.

    At the frequency ω along the detector, an object has no harmonic of the angle far above ω times its radius
    (Rattey and Lindgren, 1981). The even ones are in the real part, and the odd ones in the imaginary part.
    """
    bins, index = views.shape[-1], np.arange(len(degrees))
    omega, radius = 2 * np.pi * np.fft.rfftfreq(bins), max(centre + 1, bins - centre)
    spectrum = np.fft.rfft(views, norm="ortho") * np.exp(1j * omega * centre)
    energy, count = np.zeros(views.shape[:-2]), 0.0
    for odd, part in enumerate((spectrum.real, spectrum.imag)):
        harmonic = (index + 1 - odd) // 2 * 2 + odd
        waves = np.linalg.qr(np.cos(harmonic * np.radians(degrees)[:, None] - np.pi / 2 * (index % 2)))[0]
        beyond = (harmonic[:, None] > omega * radius + np.cbrt(omega * radius)) & (omega >= odd * omega[1])
        energy += ((waves.T @ part) ** 2 * beyond).sum((-2, -1))
        count += (beyond.sum() + beyond[:, 0].sum()) / 2
    return np.asarray(energy / (count + CHANCE * np.sqrt(count)))


def _stripes(views: Array) -> tuple[Array, Array, Array]:
    """[slices, 1, bins] each: a bin's usual excess over its neighbours, if it alone is off, and its error."""
    peaks = -np.diff(np.pad(views, ((0, 0), (0, 0), (1, 1)), "reflect"), 2) / 2
    usual = np.median(peaks, 1, keepdims=True)
    error = 1.86 * np.median(abs(peaks - usual), 1, keepdims=True) / np.sqrt(views.shape[1])
    error = np.maximum(error, np.median(error, 2, keepdims=True))
    lone = (abs(usual) > CLEAR * (error + 1e-3 * abs(views).mean())) & (min(views.shape[1:]) >= FEWEST)
    for side in (-1, 1):
        lone &= abs(np.roll(usual, side, 2) + usual / 2) < abs(usual) / 4
    return usual, lone, error + 1e-4 * abs(views).mean()


def _noise(views: Array) -> float:
    """Its standard deviation, or more where the object is rough."""
    return float(np.median(abs(np.diff(views, 2)))) / 1.65 if views.shape[-1] > 2 else 0.0
