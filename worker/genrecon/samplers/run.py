"""Runs a sampler on any energy, with no images and no service."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple

import torch
from torch import Tensor

from genrecon.samplers.parts.core import Energy, S, Sampler, outside
from genrecon.samplers.parts.plan import make_plan, schedule

# How many steps' controls are computed at once.
CHUNK = 100


class Run(NamedTuple, Generic[S]):
    """The kept draws. A chain that diverged holds NaN."""

    positions: Tensor  # [chain, draw, d]
    energies: Tensor  # [chain, draw]
    acceptance: Tensor  # [chain]: the share of the steps after the burn-in that moved as proposed
    state: S  # after the last step


@torch.no_grad()
def sample(
    sampler: Sampler[S],
    energy: Energy,
    position: Tensor,
    *,
    steps: int = 1000,
    burn_in: int | None = None,
    thin: int = 1,
    seed: int = 0,
    options: Mapping[str, float | None] | None = None,
    **settings: Any,
) -> Run[S]:
    """Run one chain from each row of `position`, on its device and in its precision.

    The burn-in is half the steps if left out, and all but the last for an optimiser. Every `thin`-th state
    after it is kept, counting back from the last. `options` are the sampler's own, and `settings` those of
    `make_plan`: by default the target is exp(−E), with no prior and no annealing.
    """
    if burn_in is None:
        burn_in = steps - 1 if sampler.optimiser else steps // 2
    if position.ndim != 2 or not position.is_floating_point():
        raise ValueError("position: give floating-point numbers of shape [chain, d]")
    if not 0 <= burn_in < steps or thin < 1:
        raise ValueError("give 0 <= burn_in < steps and thin >= 1")
    if unknown := set(options or ()) - set(sampler.options):
        raise ValueError(f"options: {sorted(unknown)} unknown; this sampler takes {list(sampler.options)}")
    if sampler.exact and settings.get("decay"):
        raise ValueError(
            "decay: a sampler with an accept step is exact at a constant step size; leave it out"
        )
    settings.setdefault("anneal_steps", max(1, burn_in * 2 // 3))
    plan = make_plan(position, burn_in=burn_in, options=options, **settings)

    generator = torch.Generator(position.device).manual_seed(seed)
    shape = (len(position), sampler.normals(position.shape[1]))

    def noise() -> Tensor:
        return position.new_empty(shape).normal_(generator=generator)

    zero = torch.zeros_like(plan.beta)
    opening = schedule(plan, zero, 1)[0]
    if outside(position, opening).any():
        raise ValueError("position: a chain starts outside the radius; shrink it or widen the ball")
    state = sampler.init(energy, energy(position), opening, noise())
    positions, energies, moves = [], [], zero
    for first in range(0, steps, CHUNK):
        for step, controls in enumerate(schedule(plan, zero + first, min(CHUNK, steps - first)), first):
            state, moved = sampler.step(energy, state, controls, noise())
            if step >= burn_in:
                moves = moves + moved
                if (steps - 1 - step) % thin == 0:
                    positions.append(state.point.position)
                    energies.append(state.point.energy)
    return Run(
        torch.stack(positions, dim=1), torch.cat(energies, dim=1), moves[:, 0] / (steps - burn_in), state
    )
