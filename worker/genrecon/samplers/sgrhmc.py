"""Stochastic-gradient Riemannian HMC (Ma, Chen and Fox, "A complete recipe", 2015). Biased by O(h).

With B Bᵀ = G⁻¹ it is the recipe's Q = [[0, −B], [Bᵀ, 0]] and D = [[0, 0], [0, γ I]]. At β = 1:

    dz = B p dt;  dp = (−Bᵀ ∇U + Γ − γ p) dt + sqrt(2γ) dW;  Γ_i = Σ_k ∂B_ki/∂z_k

Without Γ the chain samples the wrong density wherever the metric changes. B is the inverse Cholesky factor,
which is cheaper than the paper's symmetric root. The paper's friction G⁻¹ would leave the stiff directions
all but undamped, so it is the same in every direction of the preconditioner. The splitting is that of
`sghmc`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.samplers.parts import preconditioning
from genrecon.samplers.parts.core import Controls, Energy, Point, Sampler
from genrecon.samplers.parts.dynamics import damping, drift, glide, kick, rub, tuned_step
from genrecon.samplers.parts.metric import Automatic, Local, Memory, Metric, inverse_root

# Lower than that of `sghmc`: a chain that wanders from its anchors meets a stiffer preconditioner than it
# tuned in.
SAFETY = 0.15


class State(NamedTuple):
    point: Point
    step_size: Tensor
    curvature: Tensor
    momentum: Tensor  # before the closing half kick, which the next step joins to its opening one
    memory: Memory


class Sgrhmc(Sampler[State]):
    capturable = False
    options = ("friction",)

    def __init__(self, metric: Metric | None = None) -> None:
        self.metric = metric or Automatic()

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        memory = self.metric.learn(energy, point, (), controls)
        matrix = self.metric.field(energy, memory, controls).matrix(point.position.double())
        found = preconditioning.probe(
            _preconditioner(inverse_root(matrix), noise), energy, point, controls, noise
        )
        return State(
            point,
            tuned_step(preconditioning.stiffness(found, controls), SAFETY, controls),
            found,
            noise,
            memory,
        )

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        old = state.point
        memory = self.metric.learn(energy, old, state.memory, controls)
        field = self.metric.field(energy, memory, controls)
        step_size = tuned_step(preconditioning.stiffness(state.curvature, controls), SAFETY, controls)
        time, friction = step_size * controls.decay, damping(step_size, controls) * controls.decay

        local = field.local(old.position.double())
        whiten = inverse_root(local.matrix)
        here = _preconditioner(whiten, noise)
        gamma = self.correction(local, whiten).to(noise.dtype)
        before = state.momentum + kick(here, old, time, controls) + gamma * time * controls.beta.rsqrt()
        after = rub(before, friction, friction, noise)
        # The preconditioner turns along the drift. Taking it at the start would add an error as large as h Γ.
        halfway = old.position + here.push(drift(before + after, time / 4, controls))
        midway = _preconditioner(inverse_root(field.matrix(halfway.double())), noise)
        end = glide(energy, midway, old, before, after, time, controls)

        found = preconditioning.track(midway, state.curvature, old, end.move, end.proposal, controls)
        return State(end.point, step_size, found, end.momentum, memory), end.moved

    def correction(self, local: Local, whiten: Tensor) -> Tensor:
        """Γ, from ∂L⁻¹ = −Φ(L⁻¹ ∂G L⁻ᵀ) L⁻¹, where Φ keeps the lower triangle and half the diagonal."""
        whitened = whiten[:, None] @ local.basis @ whiten.mT[:, None]
        lower = whitened.tril() - torch.diag_embed(whitened.diagonal(dim1=2, dim2=3)) / 2
        return -(lower * (local.slopes @ whiten.mT)[:, :, None, :]).sum((1, 3))


def _preconditioner(whiten: Tensor, like: Tensor) -> preconditioning.Dense:
    return preconditioning.Dense(whiten.mT.to(like.dtype))
