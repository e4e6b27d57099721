"""The usual methods for large images: total variation, and deepinv's DPIR and DiffPIR with our denoiser."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor

from benchmarks.baselines import chambolle_pock
from genrecon.engine.device import choose_device
from genrecon.operators import Operator
from genrecon.schema.arrays import Array
from genrecon.solvers.steps import run

Denoiser = Callable[[Tensor, Tensor], Tensor]
DEVICE = choose_device("auto")


@cache
def _placed(operator: Operator) -> Operator:
    return operator.to(DEVICE)


def normalised(operator: Operator, y: Array) -> tuple[Operator, Tensor]:
    """The operator on the device, and the readings [images, m] in its units."""
    target = operator.to_real(np.atleast_2d(y))[0] / operator.scale
    return _placed(operator), torch.tensor(target, dtype=torch.float32, device=DEVICE)


def total_variation(operator: Operator, y: Array, weight: float) -> Iterator[Array]:
    """The iterates of min ‖y − A x‖² / 2 + weight · TV(x), by Chambolle and Pock's method.

    The data term's step is a preconditioned solve, which is exact for most operators.
    """
    operator, target = normalised(operator, y)
    ridge = target.new_ones(len(target), 1)
    start = operator.solve(target, operator.adjoint(0 * target), 1e-2 * ridge, 10).view(-1, *operator.shape)
    multipliers, primal = torch.zeros_like(target), 0.03 * float(start.std()) / 0.2

    def proximal(images: Tensor) -> Tensor:
        nonlocal multipliers
        residual = target - operator.forward(images)
        multipliers = run(operator.dual(residual, weight / primal * ridge, multipliers, 2))
        return images + operator.adjoint(multipliers)

    for image in chambolle_pock(start, proximal, primal, 0.99 / (8 * primal)):
        yield image.cpu().numpy()


def _physics(operator: Operator, noise: float):
    """Our operator as deepinv's, with our own proximal step, which is faster than its conjugate gradients."""
    import deepinv

    class Physics(deepinv.physics.LinearPhysics):
        def prox_l2(self, z: Tensor, y: Tensor, gamma: float, **_: object) -> Tensor:
            ridge = (1 / torch.as_tensor(gamma).to(y).flatten()[0] + 1e-6).expand(len(y), 1)
            return operator.solve(y, z.flatten(1), ridge, 10).view_as(z)

    return Physics(
        A=lambda x, **_: operator.forward(x.flatten(1)),
        A_adjoint=lambda y, **_: operator.adjoint(y).view(-1, *operator.shape),
        noise_model=deepinv.physics.GaussianNoise(noise).to(DEVICE),
    )


class _OnUnitRange(torch.nn.Module):
    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__()
        self.denoiser = denoiser

    def forward(self, x: Tensor, sigma: float | Tensor, **_: object) -> Tensor:
        levels = 2 * torch.as_tensor(sigma).to(x).flatten().expand(len(x))
        return (self.denoiser(2 * x - 1, levels) + 1) / 2


@torch.no_grad()
def dpir(
    denoiser: Denoiser,
    operator: Operator,
    y: Array,
    noise: float,
    rounds: int,
    first: float,
    last: float,
    weight: float,
) -> Array:
    """deepinv's half-quadratic splitting with DPIR's schedule, whose constants are the arguments."""
    import deepinv

    operator, target = normalised(operator, y)
    noise = max(noise, 1e-3)
    levels = np.geomspace(first, last, rounds).astype(np.float32)
    solver = deepinv.optim.optim_builder(
        "HQS",
        prior=deepinv.optim.PnP(_OnUnitRange(denoiser)),
        data_fidelity=deepinv.optim.L2(),
        params_algo={"stepsize": ((levels / noise) ** 2 / weight).tolist(), "g_param": levels.tolist()},
        max_iter=rounds,
    )
    return solver(target, _physics(operator, noise)).cpu().numpy()


@torch.no_grad()
def diffpir(
    denoiser: Denoiser, operator: Operator, y: Array, noise: float, rounds: int, zeta: float, weight: float
) -> Array:
    import deepinv

    operator, target = normalised(operator, y)
    noise = max(noise, 1e-3)
    solver = deepinv.sampling.DiffPIR(
        _OnUnitRange(denoiser),
        deepinv.optim.L2(),
        sigma=noise,
        max_iter=rounds,
        zeta=zeta,
        lambda_=weight,
        device=DEVICE,
    )
    return solver(target, _physics(operator, noise), seed=0).cpu().numpy()
