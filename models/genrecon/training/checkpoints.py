"""Other people's weight files: opened without running their code, and matched to a network strictly."""

import re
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
    """Fill `network` from a checkpoint and return it. Any key that does not match is named and refused."""
    return fill(network, read_state(path, key))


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


def _open(path: Path) -> object:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with path.open("rb") as file:
            old = file.read(len(MAGIC)) == MAGIC
        return torch.load(repack(path.read_bytes()) if old else path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch and safetensors raise many kinds for a file that is not theirs
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(
                f"{path} holds the Python object {found[1]}, and opening it could run code; where you trust"
                " it, save the generator's state_dict() alone and import that"
            ) from error
        # torch's own message would advise weights_only=False.
        reason = str(error) if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"{path} is not a state dict that torch.save or safetensors wrote ({reason});"
            " check that it was copied whole, and that a torch.export archive's name ends in .pt2"
        ) from error
