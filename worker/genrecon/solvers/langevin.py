"""Posterior draws by annealed Langevin dynamics (Song and Ermon, 2019), in its ancestral form. It is biased.

A chain holds x + sigma · noise while sigma falls. Its score comes from the mean of x given that and y, which
one round of `splitting.advance` tracks. Chains start from the solver's image, so none needs a burn-in.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from genrecon.solvers.splitting import Problem, Split, advance, noises
from genrecon.solvers.steps import Steps, rowwise

# The first and the last sigma of a long run, in the solver's levels. A short one covers less.
# The first was fitted on Set14: a higher one makes the draws stray further than the truth does.
FIRST, LAST = 1.8, 0.08
FULL_RANGE_STEPS = 12
# The share of that variance, for a direction whose own is the next sigma². It was fitted on Set14 too.
RESTORED = 0.7


def annealed_langevin(
    problem: Problem, start: Split, level: Tensor, steps: int, random: torch.Generator
) -> Steps[Tensor]:
    """One draw [rows, n] for each row."""
    return _chains(problem, start, level, steps, noises(steps, start.image, random))


@rowwise
def _chains(
    problem: Problem, start: Split, level: Tensor, steps: int, white: Iterable[Tensor]
) -> Steps[Tensor]:
    reach = min(1.0, steps / FULL_RANGE_STEPS) ** 0.5
    first, last = FIRST, FIRST * (LAST / FIRST) ** reach
    ratio = (last / first) ** (1 / max(1, steps - 1))
    kept = ratio**2
    # Stepping towards the posterior mean leaves out the posterior's variance, which is put back as noise.
    spread = (kept * (1 - kept) + RESTORED * (1 - kept) ** 2 * kept / (1 + kept)) ** 0.5
    state, noisy = start.at(first * level), start.image
    for turn, normal in enumerate(white):
        if turn:
            noisy = state.image.lerp(noisy, kept).addcmul(normal, spread * state.sigma)
            state = state.at(ratio * state.sigma, 2)
        else:
            noisy = noisy.addcmul(normal, state.sigma)
        state = yield from advance(problem, state, noisy, turn)
    return state.image
