"""A `torch.export` archive as an ordinary module."""

import gc
import io
import sys
from collections.abc import Callable
from typing import Self, cast

import torch
from torch import Tensor, nn

# From this size on, an archive's memory is worth a garbage collection.
LARGE_BYTES = 2**24


class Exported(nn.Module):
    """Can be copied, moved with `to(device)` and put in evaluation mode, unlike the archive's own module."""

    def __init__(self, archive: bytes) -> None:
        super().__init__()
        self.training = False
        self.archive = archive
        self._open(torch.device("cpu"))

    def _open(self, device: torch.device) -> None:
        from torch.export.passes import move_to_device_pass

        program = move_to_device_pass(torch.export.load(io.BytesIO(self.archive)), device)
        self.network = program.module().requires_grad_(False)
        self._device = device

    def __del__(self) -> None:
        # The archive's module refers to itself, so its weights would outlast an eviction.
        if len(self.archive) >= LARGE_BYTES and not sys.is_finalizing():
            self._modules.clear()
            gc.collect()

    def forward(self, *inputs: Tensor) -> Tensor:
        return cast(Tensor, self.network(*inputs))

    def train(self, mode: bool = True) -> Self:
        """The mode was fixed at export."""
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Devices are written into the graph and its constants, where moving the parameters does not reach.
        device = fn(torch.empty(0, device=self._device)).device
        if device != self._device:
            self._open(device)
        return cast(Self, super()._apply(fn, recurse))  # type: ignore[no-untyped-call]
