"""Turns the keys that spectral and weight normalisation leave in a state dict into plain weights."""

from collections.abc import Callable

from torch import Tensor

from genrecon.schema.base import InputError
from genrecon.training.checkpoints import State


def _spectral(weight: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """W / (uᵀ W v), with a row of W for each output: the second axis of a transposed convolution."""
    matrix = (weight.transpose(0, 1) if weight.shape[1] == len(left) else weight).flatten(1)
    return weight / (left @ matrix @ right)


def _normed(length: Tensor, direction: Tensor) -> Tensor:
    return length * direction / direction.square().sum_to_size(length.shape).sqrt()


# What takes the place of `weight`, in torch.nn.utils and in torch.nn.utils.parametrizations.
_NEW = "parametrizations.weight"
_FORMS: dict[tuple[str, ...], Callable[..., Tensor]] = {
    ("weight_orig", "weight_u", "weight_v"): _spectral,
    (f"{_NEW}.original", f"{_NEW}.0._u", f"{_NEW}.0._v"): _spectral,
    ("weight_g", "weight_v"): _normed,
    (f"{_NEW}.original0", f"{_NEW}.original1"): _normed,
}


def plain_weights(state: State) -> State:
    """`state` with the weights that the network computes in evaluation mode."""
    state = dict(state)
    for parts, combine in _FORMS.items():
        for layer in [name.removesuffix(parts[0]) for name in state if name.endswith(f".{parts[0]}")]:
            try:
                state[f"{layer}weight"] = combine(*(state.pop(layer + part).float() for part in parts))
            except (KeyError, IndexError, RuntimeError) as error:
                raise InputError(
                    f"{layer}weight cannot be worked out from {', '.join(parts)}; build the network in"
                    " Python, fill it with load_weights, and call import_generator"
                ) from error
    return state
