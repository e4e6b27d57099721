"""Convolution by FFT, with a boundary rule and a stride: blur, lensless cameras and super-resolution."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from genrecon.operators.backend import Batch, array_namespace, gather, scatter_add
from genrecon.operators.base import Margins, Operator, padded_shape, power_of_two
from genrecon.schema import sensing
from genrecon.schema.arrays import Array
from genrecon.schema.base import Shape
from genrecon.schema.sensing import block_grid

AXES = (2, 3)
# An inexact preconditioner must not amplify more than this, or the boundary's error swamps the rest.
LEAST_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Convolution(Operator):
    """The image is extended onto a periodic grid, where the convolution is circular."""

    kernel: Batch  # [1 or C, h, w]
    sources: Batch  # [grid height, grid width]: the pixel that each cell of the grid copies
    inside: Batch  # the same shape: 0 for the cells that hold zero
    boundary: str
    stride: int
    diagonal: bool  # A Aᵀ is diagonal in the basis that `precondition` uses
    margins: Margins = (0, 0)  # the part of `shape` that has no readings

    @property
    def output(self) -> Shape:
        channels, height, width = self.shape
        frame = channels, height - 2 * self.margins[0], width - 2 * self.margins[1]
        return block_grid(frame, (1, self.stride, self.stride))

    @property
    def m(self) -> int:
        return math.prod(self.output)

    @property
    def direct(self) -> bool:
        return self.diagonal

    @property
    def nearly_direct(self) -> bool:
        return self.diagonal or any(self.margins)

    @property
    def iterations(self) -> int:
        return 3 if any(self.margins) else 2

    @property
    def nbytes(self) -> int:
        return 3 * super().nbytes

    @property
    def window(self) -> tuple[slice, ...]:
        """Where the readings lie on the grid."""
        axes = zip(self.kernel.shape[1:], self.shape[1:], self.margins, strict=True)
        spans = (
            slice(size - 1 + margin, size - 1 + side - margin, self.stride) for size, side, margin in axes
        )
        return slice(None), slice(None), *spans

    def with_kernel(self, kernel: Array) -> "Convolution":
        """Which is in the instrument's units, as `scale` times its own is."""
        return _convolution(self.shape, kernel, self.boundary, self.stride)

    def widened(self, margins: Margins) -> "Convolution":
        wide = _convolution(
            padded_shape(self.shape, margins), self.scale * self.kernel, self.boundary, self.stride
        )
        return replace(wide, diagonal=False, margins=margins)

    @cached_property
    def transfer(self) -> Batch:
        return array_namespace(self.kernel).fft.rfftn(self.kernel, s=tuple(self.sources.shape), axes=(1, 2))

    def forward(self, x: Batch) -> Batch:
        planes = gather(x.reshape(len(x) * self.shape[0], -1), self.sources.reshape(-1))
        extended = planes.reshape(len(x), -1, *self.sources.shape) * self.inside
        return _filtered(extended, self.transfer)[self.window].reshape(len(x), -1)

    def adjoint(self, y: Batch) -> Batch:
        xp, (channels, height, width) = array_namespace(y), self.shape
        spread = _filtered(self.on_grid(y), xp.conj(self.transfer)) * self.inside
        planes = spread.reshape(len(y) * channels, -1)
        return scatter_add(planes, self.sources.reshape(-1), height * width).reshape(len(y), -1)

    def on_grid(self, y: Batch) -> Batch:
        """[rows, C, grid height, grid width], with zeros where there is no reading."""
        shape = len(y), self.shape[0], *self.sources.shape
        grid = array_namespace(y).zeros(shape, dtype=y.dtype, device=y.device)
        grid[self.window] = y.reshape(-1, *self.output)
        return grid

    def precondition(self, residual: Batch, ridge: Batch) -> Batch:
        """A Wiener filter: in the Fourier basis if the boundary is circular, else in the DCT's."""
        xp, (_, height, width) = array_namespace(residual), self.output
        planes = residual.reshape(-1, *self.output)
        if self.boundary != "circular":
            for axis in AXES:
                planes = xp.concat([planes, xp.flip(planes, axis=axis)], axis=axis)
        ridge = ridge[:, :, None, None] + (0 if self.diagonal else LEAST_RIDGE)
        return _filtered(planes, 1 / (self._gram + ridge))[:, :, :height, :width].reshape(residual.shape)

    @cached_property
    def _gram(self) -> Batch:
        """The eigenvalues of A Aᵀ: the kernel's power spectrum, aliased by the stride."""
        xp, stride = array_namespace(self.kernel), self.stride
        height, width = (side * (1 if self.boundary == "circular" else 2) for side in self.output[1:])
        # A kernel wider than the period wraps around, which is every k-th frequency of a longer transform.
        laps = -(-max(self.kernel.shape[1:]) // (stride * min(height, width)))
        size = (laps * stride * height, laps * stride * width)
        power = xp.abs(xp.fft.fftn(self.kernel, s=size, axes=(1, 2))[:, ::laps, ::laps]) ** 2
        gram = xp.mean(power.reshape(-1, stride, height, stride, width), axis=(1, 3))
        if self.boundary != "circular":
            gram = (gram + xp.roll(xp.flip(gram, axis=1), 1, axis=1)) / 2
        return gram[:, :, : width // 2 + 1]


def _filtered(planes: Batch, transfer: Batch) -> Batch:
    xp = array_namespace(planes)
    return xp.fft.irfftn(xp.fft.rfftn(planes, axes=AXES) * transfer, s=tuple(planes.shape[2:]), axes=AXES)


def is_even(kernel: Array) -> bool:
    """Whether [C, h, w] is its own mirror image, both down and across."""
    centred = np.pad(kernel, [(0, 0), *((0, 1 - size % 2) for size in kernel.shape[1:])])
    return all(np.allclose(centred, np.flip(centred, axis), 0, 1e-7 * abs(kernel).max()) for axis in (1, 2))


def convolution(spec: sensing.Convolution, shape: Shape, given: Array) -> Convolution:
    return _convolution(
        shape, np.array(given, dtype=np.float64, ndmin=3), spec.boundary or "reflect", spec.stride
    )


def _convolution(shape: Shape, kernel: Array, boundary: str, stride: int) -> Convolution:
    from scipy.fft import next_fast_len

    scale = power_of_two(float(abs(kernel).sum((1, 2)).max()))
    # With the centre at size // 2, a reading draws on size // 2 pixels after it and the rest before it.
    padding = [
        (size - 1 - size // 2, next_fast_len(side + size - 1, real=True) - side - (size - 1 - size // 2))
        for side, size in zip(shape[1:], kernel.shape[1:], strict=True)
    ]
    pixels = np.arange(shape[1] * shape[2]).reshape(shape[1:])
    sources = np.pad(pixels, padding, "wrap" if boundary == "circular" else "symmetric")
    inside = np.pad(np.ones(shape[1:]), padding, constant_values=boundary != "zeros")
    if boundary == "circular":
        diagonal = shape[1] % stride == shape[2] % stride == 0
    else:
        diagonal = boundary == "reflect" and stride == 1 and is_even(kernel)
    return Convolution(shape, kernel / scale, sources, inside, boundary, stride, diagonal, scale=scale)
