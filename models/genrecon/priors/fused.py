"""A U-Net's pass on a GPU, as one Triton kernel for each convolution.

The library's convolutions leave the bias, gain, residual and activation to kernels of their own, and each of
those takes about as long as a narrow convolution. Here they are applied before the result is stored.
"""

import logging
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.nn.functional import linear, pad
from triton.tools.tensor_descriptor import TensorDescriptor

from genrecon.priors.networks import Block, UNet

# Features are [batch, H, W, C], and a descriptor needs rows of a multiple of 16 bytes.
ALIGNED = 8

log = logging.getLogger(__name__)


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

    Images are [batch, phase, H, W, C]. A halving has two taps, the phases of its source, and a doubling
    writes two phases.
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


class Features(NamedTuple):
    plain: Tensor | None
    activated: Tensor | None


class Layer:
    def __init__(self, module: nn.Module) -> None:
        assert isinstance(module, nn.Conv2d | nn.ConvTranspose2d) and module.bias is not None
        weight, bias = module.weight.detach(), module.bias.detach()
        if module.transposed:
            weight, bias = weight.permute(2, 3, 1, 0).reshape(2, -1, 1, len(weight)), bias.repeat(2)
        else:
            weight = weight.permute(0, 2, 3, 1).reshape(1, len(weight), 9 if module.stride[0] == 1 else 2, -1)
        _, outputs, _, inputs = weight.shape
        self._weight = pad(weight, (0, -inputs % ALIGNED, 0, 0, 0, -outputs % ALIGNED)).contiguous()
        self._bias = pad(bias, (0, -outputs % ALIGNED))
        self.tiling = tiling(self._weight.shape[1], self._weight.shape[3])

    def __call__(
        self,
        source: Tensor | None,
        gain: Tensor | None = None,
        skip: Tensor | None = None,
        plain: bool = True,
        activated: bool = True,
    ) -> Features:
        assert source is not None
        (phases, outputs, taps, inputs), tile = self._weight.shape, self.tiling
        shrink = 2 if taps == 2 else 1
        count, height, width = len(source), source.shape[1] // shrink, source.shape[2] // shrink
        shape = count, phases * height, phases * width, outputs // phases
        made = Features(*(source.new_empty(shape) if wanted else None for wanted in (plain, activated)))

        def tiled(images: Tensor | None, rows: int, channels: int) -> TensorDescriptor | None:
            if images is None:
                return None
            block = [1, 1, tile.height, tile.width, channels]
            return TensorDescriptor.from_tensor(
                images.view(count, height, rows, width, -1).transpose(1, 2), block
            )

        downs, acrosses = -(-height // tile.height), -(-width // tile.width)
        convolve[(count * downs * acrosses * phases * -(-outputs // tile.outputs),)](
            tiled(source, shrink, tile.inputs),
            TensorDescriptor.from_tensor(self._weight.transpose(1, 2), [1, 1, tile.outputs, tile.inputs]),
            self._bias,
            gain,
            *(tiled(each, phases, tile.outputs) for each in (skip, *made)),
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
        return made


class FusedUNet:
    """`UNet.convolved`, for weights in half precision and a width that is a multiple of 8."""

    def __init__(self, network: UNet) -> None:
        self._enter, self._leave = Layer(network.enter), Layer(network.leave)
        self._down, self._up = list(map(Layer, network.down)), list(map(Layer, network.up))
        blocks = [block for block in network.blocks if isinstance(block, Block)]
        self._blocks = [(Layer(block.first), Layer(block.second)) for block in blocks]
        gains = [block.gain for block in blocks]
        self._gains = torch.cat([each.weight for each in gains]), torch.cat([1 + each.bias for each in gains])
        self._widths, self._outputs = [each.out_features for each in gains], network.leave.out_channels

    def __call__(self, planes: Tensor, level: Tensor) -> Tensor:
        count, channels, height, width = planes.shape
        source = level.new_zeros(count, height, width, channels + -channels % ALIGNED)
        source[..., :channels] = planes.permute(0, 2, 3, 1)
        blocks = zip(self._blocks, linear(level, *self._gains).split(self._widths, 1), strict=True)

        def block(given: Features, plain: bool, activated: bool) -> Features:
            (first, second), gain = next(blocks)
            return second(
                first(given.activated, gain, plain=False).activated, None, given.plain, plain, activated
            )

        features, skips = self._enter(source), []
        for down in self._down:
            skips.append(block(features, True, False).plain)
            features = down(skips[-1])
        features = block(features, True, True)
        for up in self._up:
            features = up(block(features, True, False).plain, skip=skips.pop())
        made = self._leave(block(features, False, True).activated, activated=False).plain
        assert made is not None
        return made.permute(0, 3, 1, 2)[:, : self._outputs]


def fuse(network: UNet) -> None:
    """Switches a frozen network to these kernels, if on its device they agree with the library's."""
    weight, side = network.enter.weight, 3 << len(network.down)
    planes = torch.arange(2 * weight.shape[1] * side**2, device=weight.device).sin().view(2, -1, side, side)
    level = planes.flatten()[:128].view(2, 64).to(weight.dtype).abs() / 8
    try:
        fused, wanted = FusedUNet(network), network.convolved(planes, level).float()
        if not (fused(planes, level) - wanted).norm() <= 0.03 * wanted.norm():
            raise RuntimeError("they disagree with the library's")
    except torch.OutOfMemoryError:
        raise
    except Exception:  # Triton raises many kinds, such as where there is no C compiler.
        log.warning("No fused convolutions; the denoiser runs more slowly", exc_info=True)
    else:
        network.fused = fused
