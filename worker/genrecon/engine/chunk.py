"""Some steps of a batch as a pure function of tensors, so that CUDA can replay it as a graph."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from genrecon.inverse.energy import Data, Misfit
from genrecon.samplers.parts.core import Sampler
from genrecon.samplers.parts.plan import Plan, schedule


class Setup(NamedTuple):
    """What stays fixed for each row. Counts are floats, [rows, 1]."""

    plan: Plan
    data: Data
    steps: Tensor
    thin: Tensor
    rank: Tensor
    minibatch: Tensor


class Running(NamedTuple):
    """What changes for each row."""

    state: Any
    step: Tensor
    accepted: Tensor  # moves since the burn-in
    total: Tensor  # of the kept images
    squares: Tensor


class Mode(NamedTuple):
    """Work that a chunk can skip when none of its rows needs it."""

    minibatch: bool
    record: bool


def advance(
    sampler: Sampler[Any],
    energy: Misfit,
    features: Tensor,
    mode: Mode,
    setup: Setup,
    running: Running,
    noise: Tensor,
) -> tuple[Running, Tensor]:
    """Takes one step for each of noise's [rows, steps, normals + 1].

    Also returns the trace [rows, steps, ...] of the energy, the loss, the position and the image's features.
    A row that passes its last step runs on, but nothing more of it is recorded.
    """
    state, first, accepted, total, squares = running
    trace = []
    for controls, normals in zip(schedule(setup.plan, first, noise.shape[1]), noise.unbind(1), strict=True):
        seen = energy.on_minibatch(setup.rank, setup.minibatch, normals[:, -1:]) if mode.minibatch else energy
        state, moved = sampler.step(seen, state, controls, normals[:, :-1])
        if mode.record:
            point, left = state.point, setup.steps - 1 - controls.step
            image, loss = point.extra
            sampling = ~controls.tuning & (left >= 0)
            kept = torch.where(sampling & (left % setup.thin == 0), image, 0)
            accepted, total, squares = (
                accepted + (moved & sampling),
                total + kept,
                squares.addcmul(kept, kept),
            )
            trace.append(torch.cat([point.energy, loss, point.position, image @ features], 1))
    after = Running(state, first + noise.shape[1], accepted, total, squares)
    return after, torch.stack(trace, 1) if trace else noise[:, :0]
