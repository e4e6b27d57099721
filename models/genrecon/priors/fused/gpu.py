"""A U-Net's layer in half precision, as a Triton kernel. It needs Hopper's tensor memory accelerator."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad
from triton.tools.tensor_descriptor import TensorDescriptor

from genrecon.priors.fused.layer import Layer


@triton.jit(do_not_specialize=["downs", "acrosses", "outputs", "depth"])  # type: ignore[untyped-decorator]
def convolve(  # type: ignore[no-untyped-def]
    source,
    weight,
    bias,
    gain,
    skip,
    plain,
    activated,
    gain_stride,
    downs,
    acrosses,
    outputs,
    depth,
    TAPS: tl.constexpr,
    PHASES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
):
    """An implicit matrix product for one tile of pixels and N outputs. Descriptors give zeros off the image.

    Images are [batch, tap or phase, H, W, C].
    """
    index, groups = tl.program_id(0), tl.cdiv(outputs, N)
    first, phase, index = index % groups * N, index // groups % PHASES, index // (groups * PHASES)
    left, top, image = (
        index % acrosses * WIDTH,
        index // acrosses % downs * HEIGHT,
        index // (acrosses * downs),
    )
    total = tl.zeros((HEIGHT * WIDTH, N), tl.float32)
    for step in range(TAPS * depth):
        tap, channel = step % TAPS, step // TAPS * K
        if TAPS == 9:
            values = source.load([image, 0, top + tap // 3 - 1, left + tap % 3 - 1, channel])
        else:
            values = source.load([image, tap, top, left, channel])
        weights = weight.load([phase, tap, first, channel]).reshape(N, K)
        total = tl.dot(values.reshape(HEIGHT * WIDTH, K), weights.T, total)
    channels = first + tl.arange(0, N)
    total += tl.load(bias + channels, channels < outputs, 0.0)[None, :]
    if gain is not None:
        total *= tl.load(gain + image * gain_stride + channels, channels < outputs, 0.0)[None, :]
    if skip is not None:
        total += skip.load([image, phase, top, left, first]).reshape(HEIGHT * WIDTH, N)
    if plain is not None:
        plain.store([image, phase, top, left, first], total.to(plain.dtype).reshape(1, 1, HEIGHT, WIDTH, N))
    if activated is not None:
        result = (total * tl.sigmoid(total)).to(activated.dtype)
        activated.store([image, phase, top, left, first], result.reshape(1, 1, HEIGHT, WIDTH, N))


class Tiling(NamedTuple):
    height: int
    width: int
    outputs: int
    inputs: int
    warps: int
    stages: int


def tiling(outputs: int, inputs: int) -> Tiling:
    """Sized to fit 99 KB of shared memory, the least of the cards that run these kernels. It is not tuned."""
    return Tiling(8, 16, _block(outputs, 128), _block(inputs, 64), 4, 3)


def _block(channels: int, most: int) -> int:
    """The largest power of two that divides them, within what a matrix product takes."""
    return max(16, min(channels & -channels, most))


class GpuLayer(Layer):
    ALIGNED = 8  # A descriptor needs rows of a multiple of 16 bytes.

    def _packed(self, weight: Tensor) -> Tensor:
        weight = pad(weight, (0, -weight.shape[3] % self.ALIGNED)).contiguous()
        self.tiling = tiling(weight.shape[1], weight.shape[3])
        return weight

    def _launch(self, source: Tensor, gain: Tensor | None, others: list[Tensor | None]) -> None:
        (phases, outputs, taps, inputs), tile = self._weight.shape, self.tiling

        def tiled(images: Tensor, channels: int) -> TensorDescriptor:
            block = [1, 1, tile.height, tile.width, channels]
            return TensorDescriptor.from_tensor(images.transpose(1, 2), block)

        downs, acrosses = -(-source.shape[1] // tile.height), -(-source.shape[3] // tile.width)
        convolve[(len(source) * downs * acrosses * phases * -(-outputs // tile.outputs),)](
            tiled(source, tile.inputs),
            TensorDescriptor.from_tensor(self._weight.transpose(1, 2), [1, 1, tile.outputs, tile.inputs]),
            self._bias,
            gain,
            *(each if each is None else tiled(each, tile.outputs) for each in others),
            0 if gain is None else gain.stride(0),
            downs,
            acrosses,
            outputs,
            -(-inputs // tile.inputs),
            taps,
            phases,
            *tile[:4],
            num_warps=tile.warps,
            num_stages=tile.stages,
        )
