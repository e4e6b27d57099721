"""Measurements in the model's units. This is the one place where pixel ranges are converted."""

from dataclasses import dataclass

import torch
from torch import Tensor

from genrecon.inverse.factored import Factored
from genrecon.schema.arrays import Array


@dataclass(frozen=True)
class PixelRange:
    """x = centre + half * u, where u is in the model's [-1, 1]."""

    low: float
    high: float

    @property
    def half(self) -> float:
        return (self.high - self.low) / 2

    @property
    def centre(self) -> float:
        return (self.high + self.low) / 2

    @property
    def zero(self) -> float:
        """u where x is 0."""
        return -self.centre / self.half

    def pixels(self, images: Array) -> Array:
        return (self.centre + self.half * images).clip(self.low, self.high)


@dataclass(frozen=True, eq=False)
class Observed:
    """target = B u + noise, where coordinate i's noise variance is `noise` * `noise_shape[i]`."""

    operator: Factored
    pixel_range: PixelRange
    target: Tensor  # [images, rank], on the device
    noise_shape: Tensor  # [rank], on the device; its median is 1
    unit: float  # the length in y's units of a unit step of a coordinate whose noise_shape is 1
    outside: Array  # [images]: the part of F that no image can remove
    noise: Tensor | None  # [images, 1]; None where it has to be estimated
    blank: Tensor  # [rank], on the device: the target that y = 0 gives
    noise_gain: float  # from the noise of one reading to that of A x

    def noise_std(self, noise: Array) -> Array:
        """From a noise variance in the model's units to the standard deviation of one reading."""
        return noise**0.5 * self.unit / self.noise_gain


# Repeated or surplus measurements give the noise directly once there are this many of them.
ENOUGH_SURPLUS = 16


def observe(
    operator: Factored,
    readings: Array,
    pixel_range: PixelRange,
    noise_std: float | None,
    device: torch.device,
) -> Observed:
    y, gain = operator.fold(readings)
    coordinates, outside = operator.solve(torch.tensor(y))
    target = coordinates / pixel_range.half + pixel_range.zero * operator.white
    typical = operator.singular.median()
    unit, surplus = float(typical) * pixel_range.half, y.shape[1] - operator.basis.rank
    noise = None
    if noise_std is not None:
        noise = torch.full_like(outside, (gain * noise_std / unit) ** 2)
    elif surplus >= ENOUGH_SURPLUS and outside.min() > 1e-20 * (y**2).sum(1).max():
        # Repeats that agree to the last digit are copies, and say nothing about the noise.
        noise = outside / surplus / unit**2
    return Observed(
        operator,
        pixel_range,
        target.to(device, torch.float32),
        (typical / operator.singular).square().clamp(1e-24, 1e24).to(device, torch.float32),
        unit,
        outside.numpy(),
        None if noise is None else noise.clamp(max=1e12)[:, None].to(device, torch.float32),
        (pixel_range.zero * operator.white).to(device, torch.float32),
        gain,
    )
