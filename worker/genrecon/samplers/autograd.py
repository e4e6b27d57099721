"""An energy from a plain function."""

from collections.abc import Callable

import torch
from torch import Tensor

from genrecon.samplers.parts.core import Point


class AutogradEnergy:
    """Differentiates a function from positions, [chain, d], to energies, [chain].

    Rows must not interact. The Hessian, which only SoftAbs asks for, also needs every row treated alike.
    """

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function = function

    def __call__(self, position: Tensor, /) -> Point:
        with torch.enable_grad():
            leaf = position.detach().requires_grad_()
            energy = self.function(leaf)
            if energy.shape != position.shape[:1]:
                raise ValueError(
                    f"the function must return one energy for each chain, [{len(position)}], "
                    f"not {list(energy.shape)}; sum over the last axis only"
                )
            (grad,) = torch.autograd.grad(energy.sum(), leaf)
        return Point(position, energy.detach()[:, None], grad)

    def hessian(self, position: Tensor, /) -> Tensor:
        return self._derivative(2, position)

    def hessian_slopes(self, position: Tensor, /) -> Tensor:
        return self._derivative(3, position)

    @torch.enable_grad()
    def _derivative(self, order: int, position: Tensor) -> Tensor:
        """[chain, d, ..., d]. Each row is repeated, and each copy follows other coordinates backwards."""
        chains, d = position.shape
        leaf = position.detach().repeat_interleave(d ** (order - 1), dim=0).requires_grad_()
        copy = torch.arange(len(leaf), device=leaf.device)[:, None]
        (found,) = torch.autograd.grad(self.function(leaf).sum(), leaf, create_graph=True)
        for level in range(order - 1):
            # The zero keeps a derivative that has become constant, as a quadratic's does, in the graph.
            picked = found.gather(1, copy // d**level % d).sum() + 0 * leaf[0, 0]
            (found,) = torch.autograd.grad(picked, leaf, create_graph=level < order - 2)
        return found.reshape(chains, *[d] * order)
