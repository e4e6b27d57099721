"""A U-Net that learns around its blocks' convolutions, which can then be fused layers."""

import copy
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from genrecon.priors.fused.layer import Layer
from genrecon.priors.fused.unet import fused
from genrecon.priors.networks import Block, UNet

Network = TypeVar("Network", bound=UNet)


@torch.no_grad()
def with_frozen_blocks(network: Network, dtype: torch.dtype) -> Network:
    """Freezes those convolutions, and gives a network that shares its weights, to learn with in `dtype`."""
    blocks = [block for block in network.blocks if isinstance(block, Block)]
    frozen = [each.requires_grad_(False) for block in blocks for each in (block.first, block.second)]
    fast = fused(network) if dtype == torch.float32 else None
    if fast is None:
        return network
    copies: dict[int, Any] = {id(each): each for each in network.parameters()}
    for convolution, layer in zip(frozen, chain(*fast.blocks), strict=True):
        copies[id(convolution)] = _Frozen(convolution, layer)
    return copy.deepcopy(network, copies)


class _Frozen(nn.Module):
    """The adjoint of a convolution is that with the flipped, transposed kernel."""

    def __init__(self, convolution: nn.Conv2d, layer: Layer) -> None:
        super().__init__()
        adjoint = copy.deepcopy(convolution)
        adjoint.weight.copy_(convolution.weight.transpose(0, 1).flip(2, 3))
        adjoint.get_parameter("bias").zero_()
        self._layers = layer, type(layer)(adjoint)

    def forward(self, features: Tensor) -> Tensor:
        made: Tensor = _Convolve.apply(features, *self._layers)
        return made


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, layer: Layer, adjoint: Layer) -> Tensor:
        context.adjoint = adjoint
        return _applied(layer, features)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _applied(context.adjoint, *gradients), None, None


def _applied(layer: Layer, features: Tensor) -> Tensor:
    made = layer(features.permute(0, 2, 3, 1).contiguous(), activated=False).plain
    assert made is not None
    # Autograd lets no one change a function's result in place if it is a view.
    return made.permute(0, 3, 1, 2).detach()
