"""Picks the fastest way to run a generator and its pull-back on a device."""

import copy
import logging
from collections.abc import Callable

import torch
from torch import Tensor, nn

from genrecon.priors.folded import FoldedDcgan, PullBack, fold, has_doublings
from genrecon.priors.networks import Dcgan
from genrecon.priors.tiled import TiledDcgan

# [batch, d] -> (float32 images [batch, n] in [-1, 1], the function from their gradient to the latents')
Generator = Callable[[Tensor], tuple[Tensor, PullBack]]

# Tiling pays from this many channels in the first doubling on.
TILED_CHANNELS = 256

log = logging.getLogger(__name__)


def fast_dtype(device: torch.device) -> torch.dtype:
    """The reduced precision that the device has hardware for, else float32."""
    if device.type == "cuda":
        return torch.float16
    native = torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()
    return torch.bfloat16 if native else torch.float32


class AutogradGenerator:
    """Any network, through autograd. It takes no gradients of weights."""

    def __init__(self, network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        self.network = copy.deepcopy(network).to(device).requires_grad_(False)
        # An unknown network may overflow float16; bfloat16 has the range of float32.
        self.reduced = dtype != torch.float32

    def __call__(self, latents: Tensor) -> tuple[Tensor, PullBack]:
        latents = latents.detach().requires_grad_()
        precision = torch.autocast(latents.device.type, torch.bfloat16, self.reduced, cache_enabled=False)
        with torch.enable_grad(), precision:
            image = self.network(latents).flatten(1).float()
        return image.detach(), lambda grad: torch.autograd.grad(image, latents, grad, retain_graph=True)[0]


def differentiable(
    network: nn.Module, device: torch.device | str, dtype: torch.dtype = torch.float32
) -> Generator:
    device = torch.device(device)
    if not (isinstance(network, Dcgan) and has_doublings(network)):
        return AutogradGenerator(network, device, dtype)
    if device.type == "cpu" and dtype == torch.float32 and len(fold(network)[1].weight) >= TILED_CHANNELS:
        return TiledDcgan(network)
    return FoldedDcgan(network, device, dtype)
