"""Plug-and-play ADMM (Venkatakrishnan, Bouman and Wohlberg, 2013), with averaged rounds.

Noise is added in the directions that A does not see, so that the denoiser meets nearly white noise under any
operator. The constants were tuned on Set14.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.solvers.splitting import Problem, Split, advance, normals
from genrecon.solvers.steps import Steps

# The denoiser's level where A sees everything, for a photograph of the usual amplitude.
LEVEL, USUAL_AMPLITUDE = 0.1, 0.3
HIGHEST_LEVEL = 0.7
# A direction counts as seen if its noise is below this.
SEEN = 0.1


class Schedule(NamedTuple):
    """The level moves from `first` to `last` times its nominal value, and the later rounds are averaged."""

    rounds: int
    averaged: int
    first: float
    last: float
    fresh: float  # the added noise, in levels
    relaxation: float = 1.2  # of the multipliers' step
    momentum: float = 0.0  # heavy-ball, of the image


def seen_share(problem: Problem, random: torch.Generator) -> Steps[Tensor]:
    """[rows, 1]: the share of the image's dimensions that the measurements fix, by Hutchinson's estimator."""
    operator = problem.operator
    probe = torch.randn(1, *operator.shape, generator=random, device=problem.target.device).flatten(1).sign()
    seen = operator.forward(probe).expand_as(problem.target)
    ridge = 1 / problem.ridge(seen.new_full((1, 1), SEEN)).reciprocal().mean(1, keepdim=True)
    dual = yield from operator.dual(seen, ridge + 1e-2, None, 2 * operator.iterations)
    share: Tensor = (seen * dual).sum(1, keepdim=True) / probe.numel()
    return share.clamp(1e-6, 1)


def level(problem: Problem, amplitude: Tensor, random: torch.Generator) -> Steps[Tensor]:
    """[rows, 1]: higher where less is seen, and for a rougher image."""
    roughness = (amplitude / USUAL_AMPLITUDE).clamp(0.02, 4) ** 0.3
    share = yield from seen_share(problem, random)
    return (LEVEL * roughness * share**-0.5).clamp(max=HIGHEST_LEVEL)


def admm(
    problem: Problem,
    state: Split,
    sigma: Tensor,
    schedule: Schedule,
    random: torch.Generator,
    on_round: Callable[[], None],
) -> Steps[Split]:
    """Returns the last state, with the average of the rounds as its image."""
    falling = schedule.rounds - schedule.averaged
    total, before = torch.zeros_like(state.image), torch.zeros_like(state.image)
    # An inexact solve bears less over-relaxation.
    relaxation = schedule.relaxation if problem.operator.direct else min(schedule.relaxation, 1.2)
    previous = state.image
    for turn in range(schedule.rounds):
        done = min(1.0, turn / max(1, falling))
        state = state.at(sigma * schedule.first ** (1 - done) * schedule.last**done, 1 if turn else 2)
        anchor, previous = state.image + schedule.momentum * (state.image - previous), state.image
        if schedule.fresh:
            # Each round takes back the last one's noise, which would else add up at low frequencies.
            fresh = normals(anchor, random)
            anchor, before = anchor.addcmul(fresh - before, schedule.fresh / 2**0.5 * state.sigma), fresh
        state = yield from advance(problem, state, anchor, turn, relaxation)
        if turn >= falling:
            total += state.image
        on_round()
    return state._replace(image=total / schedule.averaged)


def consistent(problem: Problem, image: Tensor, sigma: Tensor) -> Steps[Tensor]:
    """Meets the measurements whose noise is far below the level, as the rounds would in the limit."""
    operator = problem.operator
    residual = problem.target - operator.forward(image)
    dual = yield from operator.dual(
        residual, problem.ridge(0.02 * sigma) + 1e-5, None, 2 * operator.iterations
    )
    return problem.bounded(image + operator.adjoint(dual))
