"""The size and the angle of a blur, from the ripples that its zeros leave in a picture's log spectrum.

A kernel that is a tenth too short, or a few degrees off, makes the image ring. Here a warp is a complex
number: the log of the size, and the angle in radians.
The constants were tuned on Set14 and on synthetic scenes.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.fft import fft2, irfft2, rfft2
from scipy.ndimage import affine_transform, center_of_mass

from genrecon.schema.arrays import Array
from genrecon.schema.result import Warp
from genrecon.solvers.spectrum import EXPONENTS

# The search goes this far each way, in so many steps, which it then halves a few times.
WIDEST, STEPS, HALVINGS = 0.3, 8, 4
# A tile's side in the kernel's reaches, at best and at least, and its limits in pixels.
TILE_REACHES, FEWEST_REACHES, SMALLEST_TILE, LARGEST_TILE = 18, 8, 64, 256
MOST_TILES, MOST_FREQUENCIES = 64, 4096
# The kernel's gain is looked up on a grid this much finer than the tiles' frequencies.
FINER = 4
# In cycles a pixel. Beyond it, the pixels' grid shapes the kernel more than the blur does.
FINEST = 0.42
# The scene's own log spectrum is a polynomial in log frequency, with harmonics of the direction.
DEGREE, HARMONICS = 4, 2
# The quantile of the periodogram that counts as noise, and the least noise, as a share of its mean.
NOISE, FAINTEST = 0.1, 1e-4
# The share of a kernel that may lie beyond its reach.
TAIL = 0.005
# In pixels: how far interpolation spreads a kernel.
SPLINE = 3
# A kernel has zeros if its squared gain rises again by this factor, to at least the second figure.
REBOUND, VISIBLE = 4.0, 2e-3
# In cycles a pixel: if it does so later, too few frequencies lie beyond.
LAST_REBOUND = 0.28
# A scene can add ripples, but remove none. So the declared kernel's must be below this share of another's.
ABSENT = 0.45
# The least correlation of a warped kernel's ripples with the picture's, and its lead over the declared one's.
ALIKE, LEAD = 0.45, 0.06
# The same beyond the first zero, which alone may be where the scene's own detail ends.
ALIKE_BEYOND = 0.25
# A kernel whose ripples stay this alike when it is turned has no angle.
ROUND = 0.6
# The share of that lead which it costs to change the size, and to change the angle.
COST = 0.03


def reach(kernel: Array) -> tuple[int, int]:
    """How far from its centre, down and across, a kernel [C, h, w] has more than a faint tail."""

    def along(profile: Array) -> int:
        by_distance = np.bincount(abs(np.arange(len(profile)) - len(profile) // 2), profile)
        return int(np.searchsorted(by_distance.cumsum(), (1 - TAIL) * profile.sum()))

    return along(abs(kernel).sum((0, 2))), along(abs(kernel).sum((0, 1)))


def warped(kernel: Array, warp: Warp) -> Array:
    """[C, h, w] with the same sum and centre of mass, and room for all of it."""
    cos, sin = (each(np.radians(warp.degrees)) / warp.scale for each in (np.cos, np.sin))
    back, reaches = np.array([[cos, sin], [-sin, cos]]), reach(kernel)
    halves = np.maximum(reaches, abs(np.linalg.inv(back)) @ reaches).astype(int) + SPLINE
    room = (halves - (np.array(kernel.shape[1:]) - 1) // 2).clip(min=0)
    planes = np.pad(kernel, [(0, 0), *zip(room, room, strict=True)])
    centre = np.array(center_of_mass(planes.sum(0)))
    moved = np.stack([affine_transform(each, back, centre - back @ centre) for each in planes])
    return np.asarray(moved * (kernel.sum((1, 2)) / moved.sum((1, 2)))[:, None, None])


def fitted_warp(kernel: Array, pictures: Array) -> Warp | None:
    """For a kernel [C, h, w] and pictures [images, C, H, W]. None, unless the kernel is clearly off."""
    radius = max(reach(kernel))
    side = min(*pictures.shape[2:], max(SMALLEST_TILE, min(LARGEST_TILE, TILE_REACHES * radius)))
    blurs = (2 * kernel.sum((1, 2)) > abs(kernel).sum((1, 2))).all()
    if not blurs or side < max(SMALLEST_TILE, FEWEST_REACHES * radius):
        return None
    gain = _gain(kernel, side)
    if (first := _first_rebound(gain)) > LAST_REBOUND:
        return None
    periodogram = _periodogram(pictures, side)
    seen, ripples = _ripples(periodogram, gain, 3 / side)
    own = ripples(np.zeros(1))[0]
    own_likeness = own @ seen

    def likeness(warps: Array) -> Array:
        return np.asarray(ripples(warps) @ seen)

    def beside_own(warps: Array) -> Array:
        """The partial correlation, damped where the two can hardly be told apart."""
        shared = (others := ripples(warps)) @ own
        return np.asarray((others @ seen - shared * own_likeness) / (np.sqrt(abs(1 - shared**2)) + 0.05))

    choices = [(1,), (1j,), (1, 1j)] if ripples(np.array([WIDEST * 1j]))[0] @ own < ROUND else [(1,)]
    pair = ripples(np.array([0, _best(beside_own, *choices[-1])[1]]))
    declared, other = np.linalg.lstsq(pair.T, seen)[0]
    if declared >= ABSENT * other:
        return None
    fits = [(*_best(likeness, *axes), 1 - COST * len(axes)) for axes in choices]
    alike, found, _ = max(fits, key=lambda fit: (fit[0] - own_likeness) * fit[2])
    outer, beyond = _ripples(periodogram, gain, min(LAST_REBOUND, first / np.exp(found.real)))
    if alike < max(ALIKE, own_likeness + LEAD) or beyond(np.array([found]))[0] @ outer < ALIKE_BEYOND:
        return None
    return Warp(scale=round(np.exp(found.real), 3), degrees=round(np.degrees(found.imag), 1))


def _best(score: Callable[[Array], Array], *axes: complex) -> tuple[float, complex]:
    """The highest score among the warps along those axes, and where it is."""
    found, steps = 0j, np.linspace(-WIDEST, WIDEST, 2 * STEPS + 1)
    for _ in range(1 + HALVINGS):
        near = found + np.ravel(sum(np.ix_(*(steps * axis for axis in axes))))
        scores = score(near)
        found, steps = near[scores.argmax()], np.array([-0.5, 0, 0.5]) * (steps[1] - steps[0])
    return scores.max(), found


def _window(side: int) -> Array:
    return np.outer(*[np.hanning(side + 2)[1:-1].astype(np.float32)] * 2)


def _periodogram(pictures: Array, side: int) -> Array:
    """Welch's, of the luminance."""
    count, _, *sides = pictures.shape
    starts = (np.linspace(0, each - side, 1 - 4 * (side - each) // side, dtype=int) for each in sides)
    places = np.stack(np.meshgrid(np.arange(count), *starts), -1).reshape(-1, 3)
    chosen = np.random.default_rng(0).permutation(places)[:MOST_TILES]
    tiles = np.stack([pictures[k, :, i : i + side, j : j + side].mean(0) for k, i, j in chosen])
    tiles = (tiles - tiles.mean((1, 2), keepdims=True)) / (abs(tiles).max() or 1)
    power = (abs(fft2(tiles.astype(np.float32) * _window(side))) ** 2).mean(0)
    return np.asarray(power + FAINTEST * power.mean() + 1e-20)


def _gain(kernel: Array, side: int) -> Array:
    """The kernel's squared gain, as the window blurs it."""
    grid = (FINER * side, FINER * side)
    rows, columns = (slice(max(0, each // 2 - side), each // 2 + side) for each in kernel.shape[1:])
    middle = (kernel.mean(0)[rows, columns] / abs(kernel).max()).astype(np.float32)
    lags = [irfft2(abs(rfft2(each, grid)) ** 2) for each in (middle, _window(side))]
    gain = fft2(lags[0] * lags[1]).real
    return np.asarray((gain / gain.max()).clip(min=1e-7))


def _at(grid: Array, frequency: Array) -> Array:
    """A frequency's real part runs across, and its imaginary part up."""
    down, across = (np.rint(len(grid) * part).astype(np.int32) for part in (-frequency.imag, frequency.real))
    return np.asarray(grid[down, across])


def _first_rebound(gain: Array) -> float:
    """The lowest frequency at which the gain has risen again from a zero, or infinity."""
    radii = np.linspace(0, FINEST, len(gain) // 2)
    rays = _at(gain, np.exp(1j * np.linspace(0, np.pi, 24))[:, None] * radii)
    risen = rays > np.maximum(VISIBLE, REBOUND * np.minimum.accumulate(rays, 1))
    return float(radii.min(where=risen.any(0), initial=np.inf))


def _ripples(periodogram: Array, gain: Array, lowest: float) -> tuple[Array, Callable[[Array], Array]]:
    """Log spectra less their smooth part, with unit norm: the picture's, and those of warped kernels."""
    side = len(periodogram)
    frequency = (np.fft.rfftfreq(side)[1:] + 1j * np.fft.fftfreq(side)[:, None]).astype(np.complex64)
    frequency = frequency[(abs(frequency) > lowest) & (abs(frequency) < FINEST)]
    frequency = np.random.default_rng(0).permutation(frequency)[:MOST_FREQUENCIES]
    seen, prior, octave = _at(periodogram, frequency), abs(frequency) ** -EXPONENTS[1], np.log(abs(frequency))
    turns = 2 * np.angle(frequency)[:, None] * np.arange(HARMONICS + 1)
    around = np.concatenate([np.cos(turns), np.sin(turns[:, 1:])], 1)
    along = legvander(2 * (octave - octave.min()) / np.ptp(octave) - 1, DEGREE)
    smooth = np.linalg.qr((along[:, :, None] * around[:, None]).reshape(len(seen), -1))[0].astype(np.float32)
    noise, passed = np.quantile(seen, NOISE), _at(gain, frequency)
    prior *= np.exp(np.average(np.log(seen / (prior * passed)), weights=passed**0.5))

    def rippled(power: Array) -> Array:
        rest = (log := np.log(power)) - log @ smooth @ smooth.T
        return np.asarray(rest / (np.linalg.norm(rest, axis=-1, keepdims=True) + 1e-3))

    def of_kernels(warps: Array) -> Array:
        turned = frequency * np.exp(warps.conj()).astype(np.complex64)[:, None]
        return rippled(prior * _at(gain, turned) + noise)

    return rippled(seen), of_kernels
