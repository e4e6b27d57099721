"""Posterior draws by annealed Langevin dynamics (Song and Ermon, 2019), in its ancestral form. It is biased.

A chain holds x + sigma · noise while sigma falls. Its score comes from the mean of x given that and y, which
one round of `splitting.advance` tracks. Chains start from the solver's image, so none needs a burn-in.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from genrecon.solvers.splitting import Problem, Split, advance, normals
from genrecon.solvers.steps import Steps

# The first and the last sigma of a long run, in the solver's levels. A short one covers less.
# The first was fitted on Set14: a higher one makes the draws stray further than the truth does.
FIRST, LAST = 1.8, 0.08
FULL_RANGE_STEPS = 12
# The share of that variance, for a direction whose own is the next sigma². It was fitted on Set14 too.
RESTORED = 0.7


def annealed_langevin(
    problem: Problem,
    start: Split,
    level: Tensor,
    steps: int,
    random: torch.Generator,
    on_round: Callable[[], None],
) -> Steps[Tensor]:
    """One draw [rows, n] for each row."""
    reach = min(1.0, steps / FULL_RANGE_STEPS) ** 0.5
    first, last = FIRST, FIRST * (LAST / FIRST) ** reach
    ratio = (last / first) ** (1 / max(1, steps - 1))
    kept = ratio**2
    # Stepping towards the posterior mean leaves out the posterior's variance, which is put back as noise.
    spread = (kept * (1 - kept) + RESTORED * (1 - kept) ** 2 * kept / (1 + kept)) ** 0.5
    state = start.at(first * level)
    noisy = start.image.addcmul(normals(start.image, random), state.sigma)
    for turn in range(steps):
        if turn:
            noisy = state.image.lerp(noisy, kept).addcmul(normals(noisy, random), spread * state.sigma)
            state = state.at(ratio * state.sigma, 2)
        state = yield from advance(problem, state, noisy, turn)
        on_round()
    return state.image
