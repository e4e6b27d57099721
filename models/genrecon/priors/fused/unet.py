"""A U-Net's pass through fused layers."""

import logging
from itertools import chain

import torch
from torch import Tensor
from torch.nn.functional import linear

from genrecon.priors.fused.layer import Features, Layer
from genrecon.priors.networks import Block, UNet

log = logging.getLogger(__name__)


class FusedUNet:
    """`UNet.convolved`, for a width that is a multiple of `layer.ALIGNED`."""

    def __init__(self, network: UNet, layer: type[Layer]) -> None:
        self._enter, self._leave = layer(network.enter), layer(network.leave)
        self._down, self._up = list(map(layer, network.down)), list(map(layer, network.up))
        blocks = [block for block in network.blocks if isinstance(block, Block)]
        self.blocks = [(layer(block.first), layer(block.second)) for block in blocks]
        gains = [block.gain for block in blocks]
        self._gains = torch.cat([each.weight for each in gains]), torch.cat([1 + each.bias for each in gains])
        self._widths, self._outputs = [each.out_features for each in gains], network.leave.out_channels
        layers = chain([self._enter, self._leave], self._down, self._up, *self.blocks)
        self.nbytes = sum(each.nbytes for each in layers)

    def __call__(self, planes: Tensor, level: Tensor) -> Tensor:
        count, channels, height, width = planes.shape
        source = self._gains[0].new_zeros(count, height, width, channels + -channels % self._enter.ALIGNED)
        source[..., :channels] = planes.permute(0, 2, 3, 1)
        gains = linear(level, *self._gains).to(source.dtype)  # The caller may have autocast on.
        blocks = zip(self.blocks, gains.split(self._widths, 1), strict=True)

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


def fused(network: UNet) -> FusedUNet | None:
    """None unless its device has fused layers for it, and they agree with the library's."""
    weight, side = network.enter.weight, 3 << len(network.down)
    planes = torch.arange(2 * weight.shape[1] * side**2, device=weight.device).sin().view(2, -1, side, side)
    level = torch.arange(128, device=weight.device).sin().view(2, 64).to(weight.dtype).abs() / 8
    try:
        layer = _layer_for(weight)
        if layer is None or network.width % layer.ALIGNED:
            return None
        made, wanted = FusedUNet(network, layer), network.convolved(planes, level).float()
        if not (made(planes, level) - wanted).norm() <= 0.03 * wanted.norm():
            raise RuntimeError("they disagree with the library's")
    except torch.OutOfMemoryError:
        raise
    except Exception:  # Triton raises many kinds, such as where there is no C compiler.
        log.warning("No fused convolutions; the denoiser runs more slowly", exc_info=True)
        return None
    return made


def _layer_for(weight: Tensor) -> type[Layer] | None:
    """Triton and Numba are imported only where they are used."""
    if weight.is_cuda and weight.itemsize == 2 and torch.cuda.get_device_capability(weight.device) >= (9, 0):
        from genrecon.priors.fused.gpu import GpuLayer

        return GpuLayer
    if weight.is_cpu and weight.dtype == torch.float32:
        from genrecon.priors.fused.cpu import CpuLayer

        return CpuLayer
    return None
