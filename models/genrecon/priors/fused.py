"""A DCGAN's doublings as one Triton kernel each way: bias, ReLU and its mask ride on the products."""

import logging

import torch
import triton
import triton.language as tl
from torch import Tensor

from genrecon.priors.folded import FoldedDcgan
from genrecon.priors.networks import Dcgan

log = logging.getLogger(__name__)


@triton.jit  # type: ignore[untyped-decorator]
def doubling(  # type: ignore[no-untyped-def]
    source,
    weight,
    extra,
    out,
    pixels,
    SIDE: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    FORWARD: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """A tile of the `pixels` coarse pixels by a tile of channels, as an implicit matrix product.

    `weight` is [16 taps, OUT, IN]. Forward, each of four programs makes one fine pixel of every 2 × 2 block
    from 2 × 2 coarse ones, and `extra` is the bias. Backward, a coarse pixel sums 4 × 4 fine ones, and
    `extra` holds the activations that mask it.
    """
    TAPS: tl.constexpr = 2 if FORWARD else 4
    READ: tl.constexpr = SIDE if FORWARD else 2 * SIDE
    SLICES: tl.constexpr = (IN + DEPTH - 1) // DEPTH
    pixel = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    channel = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    lower, right = tl.program_id(2) // 2, tl.program_id(2) % 2
    image, y, x = pixel // (SIDE * SIDE), pixel // SIDE % SIDE, pixel % SIDE
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(TAPS * TAPS * SLICES):
        down, across = step // SLICES // TAPS, step // SLICES % TAPS
        k = step % SLICES * DEPTH + tl.arange(0, DEPTH)
        if FORWARD:
            from_y, from_x = y + lower - down, x + right - across
            tap = 4 * (1 - lower + 2 * down) + 1 - right + 2 * across
        else:
            from_y, from_x = 2 * y - 1 + down, 2 * x - 1 + across
            tap = 4 * down + across
        inside = (pixel < pixels) & (from_y >= 0) & (from_y < READ) & (from_x >= 0) & (from_x < READ)
        start = ((image * READ + from_y) * READ + from_x) * IN
        values = tl.load(source + start[:, None] + k[None, :], inside[:, None] & (k < IN)[None, :], 0.0)
        at = (tap * OUT + channel)[None, :] * IN + k[:, None]
        total = tl.dot(values, tl.load(weight + at, (channel < OUT)[None, :] & (k < IN)[:, None], 0.0), total)
    valid = (pixel < pixels)[:, None] & (channel < OUT)[None, :]
    if FORWARD:
        pixel = (image * 2 * SIDE + 2 * y + lower) * 2 * SIDE + 2 * x + right
    to = pixel[:, None] * OUT + channel[None, :]
    if FORWARD:
        total = tl.maximum(total + tl.load(extra + channel, channel < OUT, 0.0)[None, :], 0.0)
    else:
        total = tl.where(tl.load(extra + to, valid, 0.0) > 0, total, 0.0)
    tl.store(out + to, total.to(out.dtype.element_ty), valid)


def _launch(source: Tensor, weight: Tensor, extra: Tensor, forward: bool) -> Tensor:
    batch, read, _, inputs = source.shape
    side, outputs = read if forward else read // 2, weight.shape[1]
    written = 2 * side if forward else side
    out, pixels = source.new_empty(batch, written, written, outputs), batch * side * side
    # Tiles follow from the shapes and not from timings, so that a run repeats exactly.
    rows, most = (128, 128) if pixels >= 4096 else (32, 32)
    columns, depth = (
        max(16, min(cap, triton.next_power_of_2(size))) for cap, size in ((most, outputs), (64, inputs))
    )
    grid = (triton.cdiv(pixels, rows), triton.cdiv(outputs, columns), 4 if forward else 1)
    doubling[grid](
        source.contiguous(), weight, extra, out, pixels, side, inputs, outputs, forward, rows, columns, depth
    )
    return out


class FusedDcgan(FoldedDcgan):
    def __init__(self, network: Dcgan, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(network, device, dtype)
        taps = [layer.weight.flatten(2) for layer in self.doublings]
        self._forward = [weight.permute(2, 1, 0).contiguous() for weight in taps]
        self._backward = [weight.permute(2, 0, 1).contiguous() for weight in taps]

    def double(self, index: int, features: Tensor) -> Tensor:
        return _launch(features, self._forward[index], self.doublings[index].bias, forward=True)

    def halve(self, index: int, grad: Tensor, features: Tensor) -> Tensor:
        return _launch(grad, self._backward[index], features, forward=False)


def fused_or_plain(network: Dcgan, device: torch.device, dtype: torch.dtype) -> FoldedDcgan:
    """The fused kernels if they compile here and agree with the library's convolutions, else the latter."""
    plain, fused = FoldedDcgan(network, device, dtype), FusedDcgan(network, device, dtype)
    try:
        # A small and a large batch use different tiles.
        for batch in (2, 256) if device.type == "cuda" else (2,):
            latents = torch.randn(batch, network.latent, generator=torch.Generator().manual_seed(0)).to(
                device
            )
            (image, pull_back), (wanted, wanted_back) = fused(latents), plain(latents)
            for got, right in ((image, wanted), (pull_back(wanted), wanted_back(wanted))):
                if not (got - right).norm() <= 0.1 * right.norm():
                    raise RuntimeError("they disagree with the library's convolutions")
    except Exception:
        log.warning("The fused kernels failed; using the library's convolutions", exc_info=True)
        return plain
    return fused
