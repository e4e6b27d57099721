"""An energy from a plain function."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from genrecon.samplers.core import Point


class AutogradEnergy:
    """Differentiates a function from positions, [chain, d], to energies, [chain]. Rows must not interact."""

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

    def _derivative(self, order: int, position: Tensor) -> Tensor:
        """[chain, d, ..., d]. Rows do not interact, so one shift of them all differentiates each."""
        function = torch.func.grad(lambda rows: self.function(rows).sum())
        for _ in range(order - 1):
            function = _along_shift(function)
        return cast(Tensor, function(position)).detach()


def _along_shift(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def derivative(rows: Tensor) -> Tensor:
        return cast(
            Tensor, torch.func.jacfwd(lambda shift: function(rows + shift))(torch.zeros_like(rows[0]))
        )

    return derivative
