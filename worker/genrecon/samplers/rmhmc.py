"""Riemannian manifold HMC (Girolami and Calderhead, 2011). Exact.

    H(z, p) = βU(z) + log det G(z) / 2 + pᵀ G(z)⁻¹ p / 2

Each step draws p from N(0, G), follows H by the generalised leapfrog, and accepts the end with probability
min(1, exp(−ΔH)). The leapfrog is implicit. Its solves can fail, or succeed in one direction only, which
would break detailed balance, so each is also run backwards and a trajectory that fails either way is
rejected (Lelièvre, Santet and Stoltz, 2024).
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.samplers.parts.core import Controls, Energy, Point, Sampler, dot, norm, potential_grad, select
from genrecon.samplers.parts.dynamics import jittered
from genrecon.samplers.parts.metric import Automatic, Field, Local, Memory, Metric, inverse_root
from genrecon.samplers.parts.metropolis import Tuner, accept
from genrecon.samplers.parts.preconditioning import Dense

TARGET = 0.7
# The metric has whitened the target, so the first guess needs no probe.
FIRST_STEP = 0.3
# Of the implicit solves: the relative change at which they stop, and the rounds after which they give up.
TOLERANCE = 1e-4
ROUNDS = 12


class State(NamedTuple):
    point: Point
    step_size: Tensor
    tuner: Tuner
    memory: Memory


class Site(NamedTuple):
    """The geometry at one position, in float64."""

    position: Tensor
    local: Local
    whiten: Dense  # L⁻¹, where G = L Lᵀ
    force: Tensor  # −∇(βU + log det G / 2)

    def velocity(self, momentum: Tensor) -> Tensor:
        return self.whiten.pull(self.whiten.push(momentum))

    def kinetic(self, momentum: Tensor) -> Tensor:
        """The part of H that the metric adds."""
        white = self.whiten.push(momentum)
        return dot(white, white) / 2 - self.whiten.matrix.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)

    def push(self, momentum: Tensor) -> Tensor:
        """−∂H/∂z."""
        velocity = self.velocity(momentum)
        return self.force + self.local.gradient(velocity[:, :, None] * velocity[:, None, :]) / 2


class Rmhmc(Sampler[State]):
    exact = True
    capturable = False
    options = ("target_acceptance", "jitter")

    def __init__(self, leapfrog_steps: int = 4, metric: Metric | None = None) -> None:
        self.leapfrog_steps = leapfrog_steps
        self.metric = metric or Automatic()

    def normals(self, dimension: int) -> int:
        return dimension + 2

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        guess = torch.full_like(point.energy, FIRST_STEP)
        tuner = Tuner(guess, guess)
        return State(point, tuner.step_size(controls), tuner, self.metric.learn(energy, point, (), controls))

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        old = point = state.point
        memory = self.metric.learn(energy, old, state.memory, controls)
        field = self.metric.field(energy, memory, controls)
        step_size = state.tuner.step_size(controls)
        # G is the metric of U, not of βU; in the time of H the step is shorter by sqrt(β).
        half = (jittered(step_size, controls, noise[:, 1:2]) * controls.beta.rsqrt() / 2).double()

        site = _site(field, old.position.double(), old, controls)
        drawn = noise[:, 2:, None].double()
        momentum = torch.linalg.solve_triangular(site.whiten.matrix, drawn, upper=False)[:, :, 0]
        start = site.kinetic(momentum)
        sound = torch.ones_like(controls.tuning)
        for _ in range(self.leapfrog_steps):
            middle, move, sound = _solve(field, site, momentum, half, sound)
            position = site.position + torch.where(sound, move, 0.0)
            point = energy(position.to(old.position.dtype))
            site = _site(field, position, point, controls)
            momentum = middle + half * site.push(middle)
            _, back, sound = _solve(field, site, -momentum, half, sound)
            sound = sound & (norm(move + back) <= 100 * TOLERANCE * norm(move))

        correction = torch.where(sound, start - site.kinetic(momentum), -torch.inf)
        verdict = accept(old, point, correction.to(old.energy.dtype), controls, noise[:, :1])
        tuner = state.tuner.update(verdict.probability, TARGET, controls)
        return State(verdict.point, step_size, tuner, memory), verdict.accepted


def _site(field: Field, position: Tensor, point: Point, controls: Controls) -> Site:
    local = field.local(position)
    whiten = inverse_root(local.matrix)
    force = -controls.beta * potential_grad(point, controls) - local.gradient(whiten.mT @ whiten) / 2
    return Site(position, local, Dense(whiten), force)


def _solve(
    field: Field, site: Site, momentum: Tensor, half: Tensor, sound: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The implicit half kick and the implicit drift: the momentum between them, the move, and success."""
    middle, sound = _fixed_point(lambda guess: momentum + half * site.push(guess), momentum, sound)
    leaving = site.velocity(middle)

    def drift(guess: Tensor) -> Tensor:
        lower, failed = torch.linalg.cholesky_ex(field.matrix(site.position + guess))
        arriving = torch.cholesky_solve(middle[:, :, None], lower)[:, :, 0]
        return (half * (leaving + arriving)).masked_fill(failed[:, None] != 0, torch.nan)

    move, sound = _fixed_point(drift, 2 * half * leaving, sound)
    return middle, move, sound


def _fixed_point(function: Callable[[Tensor], Tensor], guess: Tensor, sound: Tensor) -> tuple[Tensor, Tensor]:
    """Iterate the sound chains. Each stops on its own, so its result does not depend on its neighbours."""
    going, converged = sound, torch.zeros_like(sound)
    for _ in range(ROUNDS):
        if not going.any():
            break
        new = function(guess)
        change = norm(new - guess) / norm(new)
        guess = select(going, new, guess)
        converged = converged | (going & (change <= TOLERANCE))
        going = going & (change > TOLERANCE)
    return guess, converged
