"""Measures which sizes a network takes, how far it looks, and how much memory a pass needs."""

from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from genrecon.priors.denoiser import Denoise, at_any_size, mirrored
from genrecon.schema.manifest import Sides
from genrecon.training.denoisers.levels import agree, noise_like

WIDEST_MARGIN = 64
_SIGMA = 0.2


def takes(network: Denoise, channels: int, size: tuple[int, int], reference: Denoise | None = None) -> bool:
    """Whether `network` runs at that size, and gives what `reference` does."""
    images, sigma = 0.5 * noise_like(torch.empty(1, channels, *size)), torch.tensor([_SIGMA])
    try:
        made = network(images, sigma)
        return made.shape == images.shape and (reference is None or agree(made, reference(images, sigma)))
    except Exception:  # the user's code, or an archive's guards
        return False


def find_sides(archived: Denoise, original: Denoise, channels: int, side: int) -> Sides | None:
    """The sides at which an archive is the network that it was made from, or None if they follow no rule.

    An archive holds the one branch that the network took at `side`, so it may take fewer sizes.
    """

    def holds(*sizes: tuple[int, int]) -> bool:
        return all(takes(archived, channels, size, original) for size in sizes)

    for step in (1, 2, 4, 8, 16, 32, 64):
        if side % step == 0 and holds((side + step, side), (side, side + 3 * step), (side + 2 * step,) * 2):
            smallest = side
            while smallest >= 2 * step and holds((smallest // 2, side), (side, smallest // 2 + step)):
                smallest //= 2
            return Sides(multiple=step, smallest=smallest)
    return None


def find_margin(network: Denoise, sides: Sides, clean: Tensor) -> int:
    """How far from a cut the output still changes by over a tenth of its error."""
    if sides.fixed is not None:
        return max(sides.fixed) // 2
    half = max(2 * WIDEST_MARGIN, sides.smallest)
    clean = mirrored(clean[:1], (clean.shape[2], 2 * half))
    noisy, sigma = clean + _SIGMA * noise_like(clean), torch.tensor([_SIGMA])
    whole, cut = (at_any_size(network, sides, part, sigma) for part in (noisy, noisy[..., :half]))
    changed = (whole[..., :half] - cut).square().mean((0, 1, 2)) > 0.01 * (whole - clean).square().mean()
    return min(WIDEST_MARGIN, int(changed.cummax(0).values.sum()))


class _Peak(TorchDispatchMode):
    """Follows the tensors that operations make, until they are freed."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nbytes: int = 0
        self._live: WeakSet[torch.UntypedStorage] = WeakSet()

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        made = operation(*arguments, **(options or {}))
        tensors = [
            each for each in (made if isinstance(made, tuple | list) else [made]) if isinstance(each, Tensor)
        ]
        self._live.update(tensor.untyped_storage() for tensor in tensors)
        # A convolution may hold its input and output a second time, in a layout of its own.
        copies = arguments[0].nbytes + made.nbytes if operation is torch.ops.aten.convolution.default else 0
        self.nbytes = max(self.nbytes, sum(storage.nbytes() for storage in self._live) + copies)
        return made


def bytes_per_pixel(network: Denoise, images: Tensor) -> int:
    """What each further pixel adds to the most memory that a pass holds."""

    def peak(count: int) -> int:
        seen = _Peak()
        with seen:
            network(images[:1].repeat(count, 1, 1, 1), torch.full((count,), _SIGMA))
        return seen.nbytes

    return max(1, (peak(4) - peak(2)) // (2 * images[0, 0].numel()))
