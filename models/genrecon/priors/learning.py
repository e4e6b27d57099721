"""One step of learning, as training and the adaptation to an image both take it."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

# Given a function of no arguments, returns one that repeats its device work and returns the same tensors.
Capture = Callable[[Callable[[], Any]], Callable[[], Any]]


def place(network: nn.Module, device: torch.device) -> None:
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def adam(
    parameters: Iterable[Tensor], rate: float, betas: tuple[float, float], graphed: bool = False
) -> torch.optim.Optimizer:
    """If its step is `graphed`, its rate is a tensor, so that the graph follows the schedule."""
    weights = list(parameters)
    now = weights[0].new_full((), rate) if graphed else rate
    return torch.optim.Adam([{"params": weights, "peak": rate}], now, betas, fused=True, capturable=graphed)


def set_rates(optimisers: Iterable[torch.optim.Optimizer], done: int, steps: int, warm_up: float) -> None:
    """They rise to their peak, stay there, and fall to zero over the second half."""
    share = min((done + 1) / warm_up, 1.0, 2 * (1 - done / steps))
    for optimiser in optimisers:
        group = optimiser.param_groups[0]
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(group["peak"] * share)
        else:
            group["lr"] = group["peak"] * share


def descend(
    network: nn.Module, loss: Tensor, *optimisers: torch.optim.Optimizer, clip: float | None = None
) -> None:
    parameters = [each for each in network.parameters() if each.requires_grad]
    network.zero_grad()
    loss.backward(inputs=parameters)
    if clip is not None:
        nn.utils.clip_grad_norm_(parameters, clip)
    for optimiser in optimisers:
        optimiser.step()
