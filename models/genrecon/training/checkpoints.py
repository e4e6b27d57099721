"""Other people's weight files: opened without running their code, and matched to a network strictly."""

import copy
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from genrecon.schema.base import InputError
from genrecon.training.repack import MAGIC, repack

State = dict[str, Tensor]
Network = TypeVar("Network", bound=nn.Module)

# What DataParallel and torch.compile put into keys.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
# Under which training scripts keep the generator, beside optimisers and the discriminator.
_USUAL = re.compile(r"((net_?)?g|gen|generator|model)(_state(_dict)?)?|state_dict", re.IGNORECASE)
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def read_state(path: Path | str, key: str | None = None) -> State:
    """The weights in a file, on the CPU. `key` picks an entry of the checkpoint, or a prefix of its keys."""
    saved = _open(Path(path).expanduser())
    if isinstance(saved, _Unopened):
        raise _unsafe(path, type(saved).__name__)
    if not isinstance(saved, Mapping):
        raise InputError(f"{path} holds a {type(saved).__name__}; save the generator's state_dict()")
    parts = (key or "").strip(".").split(".") if key else []
    while not _is_state(saved):
        entries = [name for name, value in saved.items() if isinstance(value, Mapping) and _has_state(value)]
        usual = [name for name in entries if _USUAL.fullmatch(str(name))]
        # An averaged copy beside the generator may be the one that is meant.
        rivals = [name for name in entries if "ema" in str(name).lower()]
        if parts and parts[0] in entries:
            saved = saved[parts.pop(0)]
        elif len(entries) == 1 or (len(usual) == 1 and not rivals):
            saved = saved[(usual or entries)[0]]
        else:
            raise InputError(f"{path} holds {listed(saved)}; name the generator's weights with --key")
    prefix = _WRAPPERS.sub("", "".join(f"{part}." for part in parts))
    state = {_WRAPPERS.sub("", name): value for name, value in saved.items()}
    chosen = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    if not chosen:
        raise InputError(f"no key of {path} begins with {prefix}; they begin with {listed(heads(state))}")
    return chosen


def load_weights(network: Network, path: Path | str, key: str | None = None) -> Network:
    """Fill `network` from a checkpoint and return it.

    Named parts that the network does not have, such as a VAE's encoder, are left with a warning. Any other
    key that does not match is named and refused.
    """
    state = read_state(path, key)
    own = heads({_WRAPPERS.sub("", name): value for name, value in network.state_dict().items()})
    # A numbered part is a layer of the same Sequential, without which the network would be another one.
    left = [head for head in heads(state) if head not in own and not head.isdigit()]
    wanted = {name: value for name, value in state.items() if name.split(".")[0] not in left}
    fill(network, wanted or state)
    if left:
        warnings.warn(
            f"{path} also holds {', '.join(left)}, which the network has no place for", stacklevel=2
        )
    return network


def fill(network: Network, state: State) -> Network:
    """Only BatchNorm statistics may be absent: they are reset, which the import then notices."""
    own = network.state_dict()
    names = {_WRAPPERS.sub("", name): name for name in own}
    problems = {
        "lacks": [name for name in names if name not in state and not name.endswith(_STATISTICS)],
        "has no place in the network for": [name for name in state if name not in names],
        "has another shape in": [
            f"{name} ({list(value.shape)}, not {list(own[names[name]].shape)})"
            for name, value in state.items()
            if name in names and value.shape != own[names[name]].shape
        ],
    }
    if found := [f"{problem} {listed(keys)}" for problem, keys in problems.items() if keys]:
        hint = "if the generator is one part of it, give that part's prefix as the key"
        raise InputError(f"the checkpoint {', and '.join(found)}; {hint}")
    blank = {
        name: torch.full_like(value, name.endswith("running_var"))
        for name, value in own.items()
        if name.endswith(_STATISTICS)
    }
    network.load_state_dict(blank | {names[name]: value for name, value in state.items()})
    return network


def heads(state: State) -> list[str]:
    return list(dict.fromkeys(name.split(".")[0] for name in state))


def listed(names: Iterable[object]) -> str:
    words = list(map(str, names))
    return (", ".join(words[:6]) or "nothing") + (f" and {len(words) - 6} more" if len(words) > 6 else "")


def _is_state(saved: Mapping[Any, Any]) -> bool:
    return bool(saved) and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in saved.items())


def _has_state(saved: Mapping[Any, Any]) -> bool:
    """An optimiser's state, which is keyed by numbers, does not count."""
    return _is_state(saved) or any(
        isinstance(name, str) and isinstance(value, Mapping) and _has_state(value)
        for name, value in saved.items()
    )


class _Unopened:
    """Stands in for each class or function that a checkpoint names and torch does not know to be safe."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _open(path: Path) -> object:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with path.open("rb") as file:
            old = file.read(len(MAGIC)) == MAGIC
        packed = repack(path.read_bytes()) if old else path
        names = torch.serialization.get_unsafe_globals_in_checkpoint(copy.copy(packed))
        with torch.serialization.safe_globals([(type(name, (_Unopened,), {}), name) for name in names]):
            return torch.load(packed, map_location="cpu", weights_only=True)
    except Exception as error:  # torch and safetensors raise many kinds for a file that is not theirs
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise _unsafe(path, found[1]) from error
        # torch's own message would advise weights_only=False.
        reason = str(error) if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"{path} is not a state dict that torch.save or safetensors wrote ({reason});"
            " check that it was copied whole, and that a torch.export archive's name ends in .pt2"
        ) from error


def _unsafe(path: Path | str, name: str) -> InputError:
    return InputError(
        f"{path} holds the Python object {name}, and opening it could run code; where you trust it, save the"
        " network's state_dict() alone and import that"
    )
