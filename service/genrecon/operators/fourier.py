"""Cartesian MRI: samples of the Fourier transform of the image, as each coil sees it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from genrecon.operators.backend import Batch, array_namespace, gather, scatter_add
from genrecon.operators.base import Operator, power_of_two
from genrecon.operators.espirit import espirit
from genrecon.schema import sensing
from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError, Shape


@dataclass(frozen=True, eq=False)
class Fourier(Operator):
    """y holds each sample's real and imaginary part in turn. A complex image has those as two channels."""

    picks: Batch  # of the flattened transform, whose zero frequency is first
    mirror: Batch  # for each sample, which one has the opposite frequency; -1 if none
    maps: Batch | None  # [coils, H, W]
    centered: bool

    @property
    def coils(self) -> int:
        return 1 if self.maps is None else len(self.maps)

    @property
    def m(self) -> int:
        return 2 * self.coils * len(self.picks)

    @property
    def direct(self) -> bool:
        return self.maps is None

    @property
    def has_spectral_gaps(self) -> bool:
        return self.maps is None

    @property
    def reads_spectrum(self) -> bool:
        return True

    @property
    def iterations(self) -> int:
        return 4

    @property
    def is_complex(self) -> bool:
        return self.shape[0] == 2

    @cached_property
    def support(self) -> Batch | None:
        if self.maps is None:
            return None
        xp = array_namespace(self.maps)
        return xp.tile(xp.reshape(xp.any(self.maps != 0, axis=0), (-1,)), (self.shape[0],))

    @cached_property
    def _phases(self) -> Batch:
        """What moving the image's origin to its centre does to each sample."""
        xp, (_, height, width) = array_namespace(self.picks), self.shape
        kind = xp.float64 if isinstance(self.picks, np.ndarray) else xp.float32
        down, across = (
            xp.astype(index * (side // 2) % side, kind) / side
            for index, side in ((self.picks // width, height), (self.picks % width, width))
        )
        return xp.exp(2j * np.pi * (down + across))

    def forward(self, x: Batch) -> Batch:
        xp, planes = array_namespace(x), x.reshape(-1, *self.shape)
        image = planes[:, :1] + 1j * planes[:, 1:] if self.is_complex else planes
        spectrum = xp.fft.fftn(image if self.maps is None else image * self.maps, axes=(2, 3), norm="ortho")
        samples = gather(spectrum.reshape(len(x) * self.coils, -1), self.picks)
        return _parts(samples * self._phases if self.centered else samples, len(x))

    def adjoint(self, y: Batch) -> Batch:
        """Works on the conjugate, so that the maps need none."""
        xp, (_, height, width) = array_namespace(y), self.shape
        samples = xp.conj(_joined(y)).reshape(-1, len(self.picks))
        samples = samples * self._phases if self.centered else samples
        spectrum = scatter_add(samples, self.picks, height * width).reshape(len(y), -1, height, width)
        image = xp.fft.fftn(spectrum, axes=(2, 3), norm="ortho")
        if self.maps is not None:
            image *= self.maps
            image = xp.sum(image, axis=1, keepdims=True)
        parts = xp.concat([image.real, -image.imag], axis=1) if self.is_complex else image.real
        return parts.reshape(len(y), -1)

    def precondition(self, residual: Batch, ridge: Batch) -> Batch:
        if self.is_complex or self.maps is not None:
            return residual / (1 + ridge)
        # A real image's spectrum is Hermitian, so opposite frequencies measure the same thing.
        xp, samples = array_namespace(residual), _joined(residual)
        hermitian = (samples + xp.conj(samples[:, self.mirror])) / 2
        paired = hermitian / (1 + ridge) + (samples - hermitian) / ridge
        return _parts(xp.where(self.mirror >= 0, paired, samples / (0.5 + ridge)), len(residual))

    def readings(self, images: Array) -> Array:
        if not self.is_complex and np.iscomplexobj(images):
            raise InputError("images: they are complex, but sensing.image is 'real'")
        parts = np.concatenate([images.real, images.imag], axis=1) if self.is_complex else images
        return np.asarray(_joined(super().readings(parts)))

    def to_real(self, readings: Array) -> tuple[Array, float]:
        return _parts(readings + 0j, len(readings)), 1.0

    def patterns(self) -> Array:
        raise InputError("sensing: the fourier operator shows no patterns")


def _parts(samples: Batch, rows: int) -> Batch:
    return array_namespace(samples).stack([samples.real, samples.imag], axis=-1).reshape(rows, -1)


def _joined(y: Batch) -> Batch:
    return y[:, 0::2] + 1j * y[:, 1::2]


def fourier(
    spec: sensing.Fourier,
    shape: Shape,
    m: int | None,
    mask: Array,
    maps: Array | None,
    readings: Array | None,
) -> Fourier:
    """`readings` is one image's y, from which `coils: auto` finds the sensitivities."""
    if not np.isin(mask, (0, 1)).all():
        raise InputError("sensing.mask: give true or 1 where k-space was sampled, and false or 0 elsewhere")
    _, height, width = shape
    place = np.arange(height * width).reshape(height, width)
    picks = (np.fft.fftshift(place) if spec.centered else place)[mask != 0]
    coils = (m or 0) // len(picks) if spec.coils == "auto" else 1 if maps is None else len(maps)
    if m not in (None, coils * len(picks)):
        raise InputError(
            f"measurements: got {m} values, but the mask has {len(picks)} samples for each coil; send y "
            "at the mask's true entries, coil after coil, and set sensing.coils if there are several"
        )
    if spec.coils == "auto":
        if readings is None:
            raise InputError("sensing.coils: 'auto' needs measurements; give the sensitivities to simulate y")
        spectrum = scatter_add(readings.reshape(coils, -1) + 0j, picks, place.size).reshape(-1, height, width)
        maps = espirit(spectrum, np.isin(place, picks))
        maps = np.fft.fftshift(maps, axes=(1, 2)) if spec.centered else maps
    scale = 1.0
    if maps is not None:
        scale = power_of_two(float(np.linalg.norm(maps.astype(complex), axis=0).max()))
        maps = maps.astype(complex) / scale
    sample = np.full(place.size, -1)
    sample[picks] = np.arange(len(picks))
    mirror = sample[np.roll(place[::-1, ::-1], 1, axis=(0, 1)).ravel()[picks]]
    parts = 1 if spec.image == "real" else 2
    return Fourier((parts, height, width), picks, mirror, maps, spec.centered, scale=scale)
