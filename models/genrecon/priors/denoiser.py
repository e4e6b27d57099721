"""One way to call a model's denoiser, whatever network it is: any size, grey or colour."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import product

import torch
from torch import Tensor

from genrecon.priors.folder import Model
from genrecon.priors.fused.unet import fused
from genrecon.priors.learning import place
from genrecon.priors.networks import Denoiser, UNet, in_any_colour
from genrecon.schema.manifest import DenoiserSpec, Sides

Denoise = Callable[[Tensor, Tensor], Tensor]
"""Noisy images [B, C, H, W] and their noise levels [B] -> clean images, all float32 on [-1, 1]."""

# The float32 copies of a colour image that a pass holds beside the network's features.
_IMAGE_BYTES = 8 * 3 * 4
# How many feature maps of its first level our U-Net holds at once.
_LIVE_FEATURES = 7


@dataclass(frozen=True, eq=False)
class DeviceDenoiser:
    """A denoiser on a device. A call takes no gradient, never waits for the device, and does not clip."""

    network: Denoise
    channels: int
    """The network's own. A call may have 1 or 3."""
    sides: Sides
    min_sigma: float
    max_sigma: float
    margin: int
    """The pixels of context that a tile of a larger image needs on each side."""
    bytes_per_pixel: int
    """The peak working memory of a call, for each of its B × H × W positions."""

    @torch.no_grad()
    def __call__(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """`noisy` is [B, C, H, W] on [-1, 1], and `sigma` [B] is clamped to the denoiser's range."""
        sigma = sigma.clamp(self.min_sigma, self.max_sigma)
        return in_any_colour(partial(at_any_size, self.network, self.sides), self.channels, noisy, sigma)


def on_device(network: UNet, device: torch.device, dtype: torch.dtype) -> UNet:
    """A frozen copy of one of our U-Nets."""
    placed = copy.deepcopy(network).requires_grad_(False).to(dtype)
    place(placed, device)
    placed.fused = fused(placed)
    return placed


def own_denoiser(network: Denoiser, device: torch.device, dtype: torch.dtype) -> DeviceDenoiser:
    placed = on_device(network, device, dtype)
    # Where oneDNN has no bfloat16, PyTorch's own convolutions take about as much memory as in float32.
    compact = device.type != "cpu" or (
        torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
    itemsize = dtype.itemsize if compact else 4
    return DeviceDenoiser(
        placed,
        network.enter.in_channels,
        Sides(),
        Denoiser.MIN_SIGMA,
        Denoiser.MAX_SIGMA,
        # Two pixels of the coarsest level; what lies further has next to no effect.
        margin=1 << len(network.multipliers),
        bytes_per_pixel=_LIVE_FEATURES * network.enter.out_channels * itemsize + _IMAGE_BYTES,
    )


def load_denoiser(
    model: Model, device: torch.device, dtype: torch.dtype = torch.float32
) -> DeviceDenoiser | None:
    """`dtype` is that of the features. An imported network takes only bfloat16, where that proved safe."""
    spec = model.manifest.denoiser
    if spec is None or model.denoiser is None:
        return None
    if isinstance(spec, DenoiserSpec):
        assert isinstance(model.denoiser, Denoiser)
        return own_denoiser(model.denoiser, device, dtype)
    network = model.denoiser if device.type == "cpu" else copy.deepcopy(model.denoiser).to(device)
    reduced = spec.bfloat16 and dtype == torch.bfloat16

    def run(noisy: Tensor, sigma: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16) if reduced else nullcontext():
            clean: Tensor = network(noisy.contiguous(), sigma)
        return clean

    return DeviceDenoiser(
        run,
        spec.channels,
        spec.sides,
        spec.min_sigma,
        spec.max_sigma,
        margin=spec.margin,
        bytes_per_pixel=spec.bytes_per_pixel + _IMAGE_BYTES,
    )


def at_any_size(network: Denoise, sides: Sides, noisy: Tensor, sigma: Tensor) -> Tensor:
    """Mirrors the image out to sides that the network takes, and tiles it if the network has one size."""
    height, width = noisy.shape[2:]
    if sides.fixed is not None:
        return _tiled(network, sides.fixed, mirrored(noisy, sides.fixed), sigma)[:, :, :height, :width]
    size = [
        math.ceil(max(side, sides.smallest) / sides.multiple) * sides.multiple for side in (height, width)
    ]
    return network(mirrored(noisy, size), sigma)[:, :, :height, :width]


def mirrored(images: Tensor, size: Sequence[int]) -> Tensor:
    """[B, C, H, W] extended below and to the right, by repeated reflection, to at least `size`."""
    for axis, (side, wanted) in enumerate(zip(images.shape[2:], size, strict=True), start=2):
        if wanted > side:
            places = torch.arange(wanted, device=images.device) % (2 * side)
            images = images.index_select(axis, torch.minimum(places, 2 * side - 1 - places))
    return images


def _tiled(network: Denoise, tile: tuple[int, int], noisy: Tensor, sigma: Tensor) -> Tensor:
    """Tiles overlap by a quarter or more, and are blended with a triangular window."""
    places = list(product(*map(_spans, noisy.shape[2:], tile)))
    ramps = [torch.arange(1, side + 1, device=noisy.device, dtype=noisy.dtype) for side in tile]
    window = torch.outer(*(torch.minimum(ramp, ramp.flip(0)) for ramp in ramps))
    total, weight = torch.zeros_like(noisy), torch.zeros_like(noisy[0, 0])
    # A pass holds no more pixels than the images do, which keeps `bytes_per_pixel` true.
    count = weight.numel() // window.numel()
    for start in range(0, len(places), count):
        some = places[start : start + count]
        tiles = torch.cat([noisy[:, :, rows, columns] for rows, columns in some])
        cleaned = network(tiles, sigma.repeat(len(some))).split(len(noisy))
        for (rows, columns), clean in zip(some, cleaned, strict=True):
            total[:, :, rows, columns] += window * clean
            weight[rows, columns] += window
    return total / weight


def _spans(size: int, side: int) -> list[slice]:
    steps = math.ceil((size - side) / (side - side // 4))
    starts = [step * (size - side) // max(steps, 1) for step in range(steps + 1)]
    return [slice(start, start + side) for start in starts]
