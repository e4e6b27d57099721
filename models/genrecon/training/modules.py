"""What importing any `nn.Module` needs: a frozen copy of it, and a `torch.export` archive."""

import copy
import io
from typing import Any

import torch
from torch import Tensor, nn

from genrecon.schema.base import InputError


def frozen_copy(network: nn.Module) -> nn.Module:
    """On the CPU, in single precision and evaluation mode."""
    if not isinstance(network, nn.Module):
        raise InputError(
            f"give an nn.Module, not a {type(network).__name__}; load_weights fills one from a file"
        )
    while isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        network = network.module
    network = getattr(network, "_orig_mod", network)
    # weight_norm and spectral_norm leave computed weights behind, which deepcopy refuses.
    computed = {
        id(value): value.detach().to("cpu", torch.float32, copy=True)
        for module in network.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(network, computed).to("cpu", torch.float32).eval().requires_grad_(False)


def export(network: nn.Module, inputs: tuple[Tensor, ...], free_axes: tuple[dict[int, Any], ...]) -> bytes:
    try:
        program = torch.export.export(network, inputs, dynamic_shapes=free_axes)
    except Exception as error:  # tracing runs the user's code
        raise InputError(
            f"torch.export cannot follow the network ({first_line(error)}); make it work for any batch"
            " size, with no branch on a tensor's values"
        ) from error
    for node in list(program.graph.nodes):
        # They hold the paths and source lines of the machine that the model was imported on.
        node.meta.pop("stack_trace", None)
        # It pins the precision that was traced, which autocast changes.
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            program.graph.erase_node(node)
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    return buffer.getvalue()


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def require_tensor(made: object, what: str) -> Tensor:
    if not isinstance(made, Tensor):
        raise InputError(f"the {what} returns a {type(made).__name__}; wrap it to return the images alone")
    return made
