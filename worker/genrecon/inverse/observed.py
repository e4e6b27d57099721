"""Measurements in the model's units. This is the one place where pixel ranges are converted."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from genrecon.inverse.factored import Factored
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request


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
    noise: Tensor  # [images, 1]; NaN where refinement has to estimate it
    likely_noise: Tensor  # [images, 1]: what the chains assume
    blank: Tensor  # [rank], on the device: the target that y = 0 gives
    noise_gain: float  # from the noise of one reading to that of A x

    def with_estimate(self, noise: Tensor, decisive: Tensor) -> "Observed":
        """With an estimate wherever the noise is not known. A decisive one counts as known."""
        likely = noise.where(self.noise.isnan(), self.noise)
        known = likely.where(decisive, self.noise)
        return replace(self, noise=known, likely_noise=likely)

    def noise_std(self, noise: Array) -> Array:
        """From a noise variance in the model's units to the standard deviation of one reading."""
        return noise**0.5 * self.unit / self.noise_gain


# Repeated or surplus measurements give the noise directly once there are this many of them.
ENOUGH_SURPLUS = 16


def observe(operator: Factored, request: Request, device: torch.device) -> Observed:
    """`request` is resolved, and its readings have no offset."""
    assert request.pixel_range is not None
    pixel_range = PixelRange(*request.pixel_range)
    half = pixel_range.half * (request.gain if isinstance(request.gain, float) else 1.0)
    noise_std = request.noise_std if request.noise == "gaussian" else None
    y, gain = operator.to_real(request.measurements)
    coordinates, outside = operator.solve(torch.tensor(y))
    target = coordinates / half + pixel_range.zero * operator.white
    typical = operator.singular.median()
    unit, surplus = float(typical) * half, y.shape[1] - operator.basis.rank
    noise = torch.full_like(outside, torch.nan)
    if noise_std is not None:
        noise = torch.full_like(outside, (gain * noise_std / unit) ** 2)
    elif surplus >= ENOUGH_SURPLUS and outside.min() > 1e-20 * (y**2).sum(1).max():
        # Repeats that agree to the last digit are copies, and say nothing about the noise.
        noise = outside / surplus / unit**2
    noise = noise.clamp(max=1e12)[:, None].to(device, torch.float32)
    return Observed(
        operator,
        pixel_range,
        target.to(device, torch.float32),
        (typical / operator.singular).square().clamp(1e-24, 1e24).to(device, torch.float32),
        unit,
        outside.numpy(),
        noise,
        noise.nan_to_num(0),
        (pixel_range.zero * operator.white).to(device, torch.float32),
        gain,
    )
