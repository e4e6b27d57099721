"""The complete recipe (Ma, Chen and Fox, 2015): a sampler from your own D and Q. Biased by O(η).

The state x is the position followed by `momenta` numbers r, with H = U(z) + ‖r‖²/2. For any positive
semidefinite D(x) and skew-symmetric Q(x), exp(−βH) is stationary under the dynamics whose Euler step is

    x' = x + η (−(D + Q) ∇H + Γ/β) + N(0, η (2D/β − η B̂)),  Γ_i = Σ_j ∂(D + Q)_ij/∂x_j

B̂ is an estimate of the covariance that a noisy gradient gives (D + Q) ∇H. Γ enters against the gradient's
sign: a larger D carries the chain away faster, and Γ leads it back.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch import Tensor

from genrecon.samplers.parts.core import Controls, Energy, Point, Sampler, outside, potential_grad, select
from genrecon.samplers.parts.preconditioning import Dense

MatrixField = Callable[[Tensor], Tensor]


class State(NamedTuple):
    point: Point
    step_size: Tensor
    momentum: Tensor


def _zero(state: Tensor) -> Tensor:
    return torch.diag(0 * state)


class CompleteRecipe(Sampler[State]):
    """D (`diffusion`), Q (`curl`) and B̂ (`gradient_noise`) each map one state, [k], to a matrix, [k, k].

    They must suit `torch.vmap`. Γ comes from autograd. The step size must be given.
    """

    capturable = False

    def __init__(
        self,
        diffusion: MatrixField,
        curl: MatrixField = _zero,
        momenta: int = 0,
        gradient_noise: MatrixField = _zero,
    ) -> None:
        self.momenta = momenta
        self._diffusion, self._curl, self._noise = map(torch.vmap, (diffusion, curl, gradient_noise))
        self._slopes = torch.vmap(torch.func.jacrev(lambda state: diffusion(state) + curl(state)))

    def normals(self, dimension: int) -> int:
        return dimension + self.momenta

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        if controls.step_size.isnan().any():
            raise ValueError("step_size: the complete recipe cannot tune one for your D and Q; give it")
        momentum = noise[:, : self.momenta] * controls.beta.rsqrt()
        joint = torch.cat([point.position, momentum], dim=1)
        diffusion, curl = self._diffusion(joint), self._curl(joint)
        size = joint.shape[1]
        if diffusion.shape[1:] != (size, size) or curl.shape[1:] != (size, size):
            raise ValueError(f"diffusion and curl must be {size} × {size}: the position and the momenta")
        slack = 1e-5 * (diffusion.abs() + curl.abs()).max()
        if (diffusion - diffusion.mT).abs().max() > slack or torch.linalg.eigvalsh(diffusion).min() < -slack:
            raise ValueError("diffusion: D must be symmetric and positive semidefinite")
        if (curl + curl.mT).abs().max() > slack:
            raise ValueError("curl: Q must be skew-symmetric, Qᵀ = −Q")
        return State(point, controls.step_size, momentum)

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        old, eta = state.point, controls.step_size * controls.decay
        joint = torch.cat([old.position, state.momentum], dim=1)
        grad = torch.cat([potential_grad(old, controls), state.momentum], dim=1)
        diffusion = self._diffusion(joint)
        drift = self.correction(joint) / controls.beta - Dense(diffusion + self._curl(joint)).push(grad)
        spread = 2 * diffusion / controls.beta[:, :, None] - eta[:, :, None] * self._noise(joint)
        # D may be singular, which rules out Cholesky; eigh would raise on a diverged chain's NaN.
        values, vectors = torch.linalg.eigh(spread.nan_to_num(0.0, 0.0, 0.0))
        joint = joint + eta * drift + Dense(vectors).push((eta * values.clamp(min=0)).sqrt() * noise)

        position, momentum = joint.split([old.position.shape[1], self.momenta], dim=1)
        blocked = outside(position, controls)
        point, momentum = select(blocked, (old, -state.momentum), (energy(position), momentum))
        return State(point, controls.step_size, momentum), ~blocked

    def correction(self, joint: Tensor) -> Tensor:
        """Γ, [chain, k]."""
        return cast(Tensor, self._slopes(joint).diagonal(dim1=2, dim2=3).sum(2))
