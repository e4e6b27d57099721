"""A U-Net's layers in single precision, as Numba kernels.

A 3 × 3 convolution is Winograd's F(4 × 4, 3 × 3) (Lavin and Gray, 2016), with 36 multiplications for every
144. A few tiles at a time are transformed, multiplied and transformed back, so they stay in the cache.

Images are [batch, H, tap or phase, W, C], and weights [point, outputs / LANES, inputs, LANES].
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import uintp

from genrecon.kernels.simd import IN_ONE_REGISTER, LANES, Vector, inlined, load, store, zeros
from genrecon.kernels.team import argument, kernel, next_piece, own_number
from genrecon.schema.arrays import Array

# The rows whose sums `_multiply` keeps in registers. A piece has a multiple of them.
ROWS = 6
# The vectors of each row that it keeps there. Twelve registers keep the multipliers busy.
GROUPS = 2 if IN_ONE_REGISTER else 1
# Their G, for the points 0, ±1, ±2 and ∞. `_evaluate` applies Bᵀ, and `_interpolate` Aᵀ.
FILTER = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)


class Epilogue(NamedTuple):
    """What follows the convolution. An array that is not wanted is empty."""

    bias: Array
    gain: Array
    skip: Array
    plain: Array
    activated: Array


@inlined
def _arguments(table: Any) -> tuple[Array, Array, Epilogue, Array, Array]:
    source, weight, thread = argument(table, 0), argument(table, 1)[0], own_number(table)
    bias, gain = argument(table, 2)[0, 0, 0, 0], argument(table, 3)[0, 0, 0]
    epilogue = Epilogue(bias, gain, argument(table, 4), argument(table, 5), argument(table, 6))
    return source, weight, epilogue, argument(table, 7)[0, thread], argument(table, 8)[0, thread]


@inlined
def _place(index: int, height: int, width: int) -> tuple[int, int, int]:
    return index // (height * width), index // width % height, index % width


@inlined
def _multiply(inputs: Array, read: int, weight: Array, outputs: Array, point: int, rows: int) -> None:
    """outputs[:rows, point] = inputs[:rows, read] @ weight[point]."""
    # Whatever lay in the spare rows could be subnormal, which some processors multiply very slowly.
    inputs[rows : rows + -rows % ROWS, read] = 0
    for group in range(0, weight.shape[1], GROUPS):
        last = min(group + GROUPS, weight.shape[1]) - 1
        for row in range(0, rows, ROWS):
            sums = more = zeros(), zeros(), zeros(), zeros(), zeros(), zeros()
            for k in range(weight.shape[2]):
                sums = _added(sums, load(weight, (point, group, k, 0)), inputs, row, read, k)
                more = _added(more, load(weight, (point, last, k, 0)), inputs, row, read, k)
            for offset in range(ROWS):
                store(outputs, (row + offset, point, group * LANES), sums[offset])
                if GROUPS == 2:  # Else the compiler drops `more`.
                    store(outputs, (row + offset, point, last * LANES), more[offset])


@inlined
def _added(sums: Sequence[Vector], weights: Vector, inputs: Array, row: int, read: int, k: int) -> Any:
    # Numba would check a signed index for counting from the end.
    at = uintp(read), uintp(k)
    return (
        sums[0] + weights * inputs[uintp(row)][at],
        sums[1] + weights * inputs[uintp(row + 1)][at],
        sums[2] + weights * inputs[uintp(row + 2)][at],
        sums[3] + weights * inputs[uintp(row + 3)][at],
        sums[4] + weights * inputs[uintp(row + 4)][at],
        sums[5] + weights * inputs[uintp(row + 5)][at],
    )


@inlined
def _pixel(source: Array, image: int, y: int, x: int, k: int) -> Vector:
    inside = 0 <= y < source.shape[1] and 0 <= x < source.shape[3]
    return load(source, (image, y, 0, x, k)) if inside else zeros()


@inlined
def _column(source: Array, image: int, top: int, x: int, k: int) -> Sequence[Vector]:
    return (
        _pixel(source, image, top, x, k),
        _pixel(source, image, top + 1, x, k),
        _pixel(source, image, top + 2, x, k),
        _pixel(source, image, top + 3, x, k),
        _pixel(source, image, top + 4, x, k),
        _pixel(source, image, top + 5, x, k),
    )


@inlined
def _line(work: Array, tile: int, first: int, step: int, k: int) -> Sequence[Vector]:
    """A row or a column of a tile's 6 × 6 points."""
    return (
        load(work, (tile, first, k)),
        load(work, (tile, first + step, k)),
        load(work, (tile, first + 2 * step, k)),
        load(work, (tile, first + 3 * step, k)),
        load(work, (tile, first + 4 * step, k)),
        load(work, (tile, first + 5 * step, k)),
    )


@inlined
def _evaluate(values: Sequence[Vector], work: Array, tile: int, first: int, step: int, k: int) -> None:
    a, b, c, d, e, f = values
    store(work, (tile, first, k), 4 * a + (e - 5 * c))
    even, odd = e - 4 * c, d - 4 * b
    store(work, (tile, first + step, k), even + odd)
    store(work, (tile, first + 2 * step, k), even - odd)
    even, odd = e - c, 2 * (d - b)
    store(work, (tile, first + 3 * step, k), even + odd)
    store(work, (tile, first + 4 * step, k), even - odd)
    store(work, (tile, first + 5 * step, k), 4 * b + (f - 5 * d))


@inlined
def _interpolate(values: Sequence[Vector]) -> Sequence[Vector]:
    a, b, c, d, e, f = values
    return a + (b + c) + (d + e), (b - c) + 2 * (d - e), (b + c) + 4 * (d + e), (b - c) + 8 * (d - e) + f


@inlined
def _finish(total: Vector, epilogue: Epilogue, place: tuple[int, int, int, int, int]) -> None:
    total = total + load(epilogue.bias, (place[4],))
    if epilogue.gain.size:
        total = total * load(epilogue.gain, (place[0], place[4]))
    if epilogue.skip.size:
        total = total + load(epilogue.skip, place)
    if epilogue.plain.size:
        store(epilogue.plain, place, total)
    if epilogue.activated.size:
        store(epilogue.activated, place, _silu(total))


@inlined
def _silu(x: Vector) -> Vector:
    """exp(−x) is the 32nd power of a Taylor polynomial, which is accurate where the sigmoid is not flat."""
    u = min(x, 32) * (-1 / 32)
    power = 1 + u * (1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24))))
    for _ in range(5):
        power = power * power
    return x / (1 + power)


@kernel
def convolve(table: Any) -> None:
    """A thread's work is [tiles, 36, C], for the inputs and for the outputs."""
    source, weight, epilogue, inputs, outputs = _arguments(table)
    count, height, _, width, channels = source.shape
    downs, acrosses = (height + 3) // 4, (width + 3) // 4
    while True:
        first = next_piece(table) * len(inputs)
        tiles = min(len(inputs), count * downs * acrosses - first)
        if tiles <= 0:
            return
        for tile in range(tiles):
            image, down, across = _place(first + tile, downs, acrosses)
            for column in range(6):
                for k in range(0, channels, LANES):
                    values = _column(source, image, 4 * down - 1, 4 * across - 1 + column, k)
                    _evaluate(values, inputs, tile, column, 6, k)
            for row in range(6):
                for k in range(0, channels, LANES):
                    _evaluate(_line(inputs, tile, 6 * row, 1, k), inputs, tile, 6 * row, 1, k)
        for point in range(36):
            _multiply(inputs, point, weight, outputs, point, tiles)
        for tile in range(tiles):
            image, down, across = _place(first + tile, downs, acrosses)
            for column in range(6):
                for k in range(0, outputs.shape[2], LANES):
                    halfway = _interpolate(_line(outputs, tile, column, 6, k))
                    for row in range(4):
                        store(outputs, (tile, 6 * row + column, k), halfway[row])
            for row in range(min(4, height - 4 * down)):
                for k in range(0, outputs.shape[2], LANES):
                    y, sums = 4 * down + row, _interpolate(_line(outputs, tile, 6 * row, 1, k))
                    for column in range(4):
                        if 4 * across + column < width:
                            _finish(sums[column], epilogue, (image, y, 0, 4 * across + column, k))


@kernel
def resample(table: Any) -> None:
    """A halving or a doubling. A thread's work is [pixels, 1, taps × C] and [pixels, phases, C]."""
    source, weight, epilogue, inputs, outputs = _arguments(table)
    count, height, taps, width, channels = source.shape
    while True:
        first = next_piece(table) * len(inputs)
        pixels = min(len(inputs), count * height * width - first)
        if pixels <= 0:
            return
        for pixel in range(pixels):
            image, y, x = _place(first + pixel, height, width)
            for tap in range(taps):
                for k in range(0, channels, LANES):
                    store(inputs, (pixel, 0, tap * channels + k), load(source, (image, y, tap, x, k)))
        for phase in range(len(weight)):
            _multiply(inputs, 0, weight, outputs, phase, pixels)
        for pixel in range(pixels):
            image, y, x = _place(first + pixel, height, width)
            for phase in range(len(weight)):
                for k in range(0, outputs.shape[2], LANES):
                    _finish(load(outputs, (pixel, phase, k)), epilogue, (image, y, phase, x, k))
