"""Picks the fastest way to run a generator and its pull-back on a device."""

import copy
from collections.abc import Callable
from typing import TypeGuard

import torch
from torch import Tensor, nn

from genrecon.priors.folded import FoldedDcgan, PullBack, fold, has_doublings
from genrecon.priors.networks import Dcgan
from genrecon.priors.winograd import WinogradDcgan

# [batch, d] -> (float32 images [batch, n] in [-1, 1], the function from their gradient to the latents')
Generator = Callable[[Tensor], tuple[Tensor, PullBack]]

# From this many channels in the first doubling on, Winograd's filtering is 1.1 to 1.3 times as fast as the
# library's convolutions under AVX2. With AVX-512 the library's are faster.
WINOGRAD_CHANNELS = 256


def fast_dtype(device: torch.device) -> torch.dtype:
    """The reduced precision that the device has hardware for, else float32."""
    if device.type == "cuda":
        return torch.float16
    native = torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    """For training: bfloat16 where the device has it, which needs no scaling of the loss."""
    if device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        fast = fast_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=fast)


class AutogradGenerator:
    """Any network, through autograd. It takes no gradients of weights."""

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self.network = copy.deepcopy(network).to(device).requires_grad_(False)

    def __call__(self, latents: Tensor) -> tuple[Tensor, PullBack]:
        latents = latents.detach().requires_grad_()
        with torch.enable_grad():
            image = self.network(latents).flatten(1).float()
        return image.detach(), lambda grad: torch.autograd.grad(image, latents, grad, retain_graph=True)[0]


def is_foldable(network: nn.Module) -> TypeGuard[Dcgan]:
    """Whether the network has passes of our own. Only those run in reduced precision."""
    return isinstance(network, Dcgan) and has_doublings(network)


def differentiable(
    network: nn.Module, device: torch.device | str, dtype: torch.dtype = torch.float32
) -> Generator:
    device = torch.device(device)
    if not is_foldable(network):
        return AutogradGenerator(network, device)
    narrow_cpu = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() != "AVX512"
    if narrow_cpu and dtype == torch.float32 and len(fold(network)[1].weight) >= WINOGRAD_CHANNELS:
        return WinogradDcgan(network)
    return FoldedDcgan(network, device, dtype)
