"""Preconditioned SGLD (Li, Chen, Carlson and Carin, 2016): Langevin dynamics with RMSprop. Biased by O(η).

    v' = α v + (1 − α) ∇U²;  P ∝ 1 / (sqrt(v') + ε)

P is scaled to a geometric mean of one, so a step size means what it does for CS-SGLD. The paper keeps
adapting P and drops the correction that this calls for; here P freezes.
"""

from typing import NamedTuple

from torch import Tensor

from genrecon.samplers.parts import langevin, preconditioning
from genrecon.samplers.parts.core import Controls, Energy, Point, Sampler

SAFETY = 0.75


class State(NamedTuple):
    point: Point
    step_size: Tensor
    curvature: Tensor
    rmsprop: preconditioning.RmsProp


class Psgld(Sampler[State]):
    options = ("smoothing", "damping")

    def init(self, energy: Energy, point: Point, controls: Controls, noise: Tensor) -> State:
        found = preconditioning.probe(preconditioning.Unit(), energy, point, controls, noise)
        return State(
            point,
            langevin.step_size(found, SAFETY, controls),
            found,
            preconditioning.RmsProp.start(point, controls),
        )

    def step(self, energy: Energy, state: State, controls: Controls, noise: Tensor) -> tuple[State, Tensor]:
        rmsprop = state.rmsprop.update(state.point, controls)
        step_size = langevin.step_size(state.curvature, SAFETY, controls)
        point, found, moved = langevin.step(
            rmsprop.preconditioner,
            energy,
            state.point,
            step_size * controls.decay,
            state.curvature,
            controls,
            noise,
        )
        return State(point, step_size, found, rmsprop), moved
