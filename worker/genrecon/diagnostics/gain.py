"""Whether another gain explains the readings far better, under a model whose images all have one white.

With a wrong gain, a digit passes for a thinner or a thicker one under noise. The residual of message passing
is that of readings left out of the fit, so it tells which gain predicts them best.
"""

from dataclasses import replace

import torch
from torch import Tensor

from genrecon.inverse.pooled import Pooled, Refined, joined
from genrecon.inverse.prior import Prior
from genrecon.solvers.steps import Steps
from genrecon.solvers.vamp import vamp

# Against the declared gain, which comes first.
GAINS = (1.0, 0.7, 0.85, 1.18, 1.4)
# On [-1, 1], the variance of noise that a wrong gain may hide behind.
SUSPECT = 0.002
# Another gain must divide the held-out error by this.
BETTER = 2.5
ROUNDS = 16


def wrong_gain(prior: Prior, pooled: Pooled, refined: Refined) -> Steps[Tensor]:
    """[images, 1], bool."""
    wrong = (refined.noise > SUSPECT) & prior.moments.steady_white
    if not (suspects := wrong[:, 0].nonzero()[:, 0].tolist()):
        return wrong
    some = joined([pooled[index : index + 1] for index in suspects])
    trials = [
        replace(some, target=some.blank.lerp(some.target, 1 / gain), noise=torch.nan * some.noise)
        for gain in GAINS
    ]
    found = yield from vamp(prior, joined(trials), ROUNDS)
    errors = (found.noise + found.variance.mean(1, keepdim=True)).view(len(GAINS), -1)
    errors = errors * errors.new_tensor(GAINS).square()[:, None]
    return wrong.masked_scatter(wrong, errors[0] > BETTER * errors[1:].amin(0))
