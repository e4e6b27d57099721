"""What samplers are made of. The chain axis always comes first.

Every sampler targets exp(−β E(z) − λ‖z‖²/2) within a ball, where E is the energy, β is `beta` and λ is
`prior_weight`. Step sizes refer to the potential U = E + λ‖z‖²/(2β), as in the CS-SGLD paper.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, cast, runtime_checkable

import torch
from torch import Tensor

T = TypeVar("T")


class Point(NamedTuple):
    """A position with what the energy said there. It stays valid when beta changes."""

    position: Tensor  # [chain, d]
    energy: Tensor  # [chain, 1]
    grad: Tensor  # [chain, d]
    extra: tuple[Tensor, ...] = ()  # whatever else the energy computed, such as the image


Energy = Callable[[Tensor], Point]


@runtime_checkable
class LeastSquares(Protocol):
    """An energy that is a sum of squares, and so has a Gauss-Newton matrix."""

    def __call__(self, position: Tensor, /) -> Point: ...

    def gauss_newton(self, position: Tensor, /) -> Tensor:
        """[chain, d, d]. It costs about d gradients."""


class Controls(NamedTuple):
    """Each chain's settings for one step. Every tensor is [chain, 1]."""

    step: Tensor  # counts from 0
    burn_in: Tensor
    tuning: Tensor  # bool: step < burn_in
    beta: Tensor  # of this step, annealing included
    prior_weight: Tensor
    radius: Tensor  # infinite where there is no ball
    step_size: Tensor  # as given; NaN where the sampler is to find it
    decay: Tensor  # the factor by which the step size has decayed
    options: dict[str, Tensor]  # the sampler's own; NaN where left out


class State(Protocol):
    """A named tuple of per-chain tensors, or of tuples of them."""

    @property
    def point(self) -> Point: ...

    @property
    def step_size(self) -> Tensor:
        """[chain, 1]: the one in use, before decay."""


S = TypeVar("S", bound=State)


class Sampler(ABC, Generic[S]):
    """One transition rule. Chains never interact, and all randomness is passed in."""

    # Has an accept step, so its energies must be computed in full precision.
    exact: ClassVar[bool] = False
    # Seeks a minimum: the chains are restarts, and the best last state is the answer.
    optimiser: ClassVar[bool] = False
    # `step` has no host sync and no branch on a tensor, so it can be replayed as a CUDA graph.
    capturable: ClassVar[bool] = True
    # The keys of `Controls.options` that it reads.
    options: ClassVar[tuple[str, ...]] = ()

    def normals(self, dimension: int) -> int:
        """How many standard normal numbers `init` and each `step` take for each chain."""
        return dimension

    @abstractmethod
    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> S: ...

    @abstractmethod
    def step(self, energy: Energy, state: S, controls: Controls, noise: Tensor) -> tuple[S, Tensor]:
        """The next state, and whether each chain moved as proposed (bool, [chain, 1])."""


def tree_map(function: Callable[..., object], tree: T, *others: T) -> T:
    """Apply a function to every leaf of nested tuples, lists and dicts, far faster than PyTorch does."""
    nodes: tuple[Any, ...] = (tree, *others)
    if isinstance(tree, dict):
        return cast(T, {key: tree_map(function, *(node[key] for node in nodes)) for key in tree})
    if isinstance(tree, tuple | list):
        parts = [tree_map(function, *each) for each in zip(*nodes, strict=True)]
        return cast(T, getattr(tree, "_make", type(tree))(parts))
    return cast(T, function(*nodes))


def select(condition: Tensor, chosen: T, other: T) -> T:
    """For each chain, `chosen` where the condition ([chain, 1]) holds, else `other`."""
    return tree_map(lambda a, b: torch.where(condition.view(-1, *[1] * (a.ndim - 1)), a, b), chosen, other)


def given_or(given: Tensor, default: Tensor | float) -> Tensor:
    """A parameter's value where the user gave one, else the default."""
    return torch.where(given.isnan(), default, given)


def option(controls: Controls, name: str, default: Tensor | float) -> Tensor:
    """One of the sampler's own parameters, [chain, 1]."""
    given = controls.options.get(name)
    return given_or(torch.full_like(controls.beta, torch.nan) if given is None else given, default)


def dot(left: Tensor, right: Tensor) -> Tensor:
    """[chain, d], [chain, d] -> [chain, 1]."""
    return (left * right).sum(1, keepdim=True)


def norm(vectors: Tensor) -> Tensor:
    """[chain, d] -> [chain, 1]."""
    return cast(Tensor, torch.linalg.vector_norm(vectors, dim=1, keepdim=True))


def potential_grad(point: Point, controls: Controls) -> Tensor:
    """∇U = ∇E + λz/β."""
    return torch.addcmul(point.grad, point.position, controls.prior_weight / controls.beta)


def outside(position: Tensor, controls: Controls) -> Tensor:
    """Which chains have left the ball. A NaN has not, so that a divergence shows."""
    return norm(position) > controls.radius


def project(position: Tensor, controls: Controls) -> Tensor:
    """The nearest position in the ball, less a margin for rounding."""
    return position * (controls.radius * (1 - 1e-6) / norm(position)).clamp(max=1)


def progress(controls: Controls) -> Tensor:
    """The share of the burn-in that is done: 0 at its first step, 1 from its end on."""
    return torch.where(controls.tuning, controls.step / controls.burn_in, 1.0)
