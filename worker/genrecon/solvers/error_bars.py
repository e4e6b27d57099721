"""Posterior draws around the solver's image, and the standard deviation of each pixel."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from genrecon.operators import Operator
from genrecon.operators.convolution import Convolution
from genrecon.solvers import admm
from genrecon.solvers.blindness import blindness, contrast, local_mean
from genrecon.solvers.correction import LEAST_SHARE
from genrecon.solvers.langevin import FULL_RANGE_STEPS, annealed_langevin
from genrecon.solvers.photons import LIT
from genrecon.solvers.spectrum import Responses
from genrecon.solvers.splitting import Problem, Split
from genrecon.solvers.steps import Steps

# The draws' level lies between ADMM's and this. Fitted on Set14.
USUAL_DRAWS_LEVEL = 0.17
# Beside a corrector's estimate: the weight of long draws, and the factor by which ±2 std must grow to cover
# nine tenths of the errors under every operator. Fitted on Set14.
DRAWS_WEIGHT, HEAVY_TAILS = 0.4, 1.05
# Draws stray far too much on images with clean edges, so they count as at most this many times the estimate.
WIDEST_DRAWS = 1.14
# Under a blur, the shortest draws stray too little by this share, unless unfinished solves add to them.
SHORT_DRAWS = 0.35
# The error there is at most this many times the scatter of long draws. Fitted on Set14.
LONG_DRAWS = 1.2
# Noise as strong as the level also leads a complex image's phase astray, which adds this share of variance.
NOISY_PHASE = 0.7
# Below the corrector's least share, the error still grows as this power of the shortfall, fitted on Set14.
GROWTH, WIDEST = 0.2, 2.0


def draws_level(level: Tensor) -> Tensor:
    return level.pow(0.6).mul(USUAL_DRAWS_LEVEL**0.4)


def draw(
    problem: Problem,
    state: Split,
    sigma: Tensor,
    chains: int,
    steps: int,
    rows: int,
    random: torch.Generator,
) -> Steps[Tensor]:
    """[rows, chain, n]. At most `rows` chains run at once, or one of each image."""
    draws: list[Tensor] = []
    together = max(1, rows // len(sigma))
    for first in range(0, chains, together):
        count = min(together, chains - first)
        some, levels = problem.repeated(count), sigma.repeat(count, 1)
        drawn = yield from annealed_langevin(some, state.repeated(count), levels, steps, random)
        draws += (yield from admm.consistent(some, drawn, levels)).chunk(count)
    return torch.stack(draws, 1)


def spread(operator: Operator, image: Tensor, draws: Tensor, zero: Tensor) -> Tensor:
    """The draws' deviation from the image.

    A few draws sample it thinly, so it is averaged over neighbours.
    """
    if operator.is_complex:
        image, draws = (torch.hypot(*each.chunk(2, -1)) for each in (image - zero, draws - zero[:, None]))
    squares = (draws - image[:, None]).square_().mean(1).view(-1, *operator.image_shape)
    nearby = local_mean(local_mean(squares.mean(1, keepdim=True), 3), 3)
    sides = nearby.shape[2:]
    coarse = interpolate(nearby, [max(1, side // 8) for side in sides], mode="area")
    wide = interpolate(coarse, sides, mode="bilinear")
    own = draws.shape[1] / (draws.shape[1] + 16)
    return nearby.lerp(wide, 0.35).lerp(squares, own).sqrt().flatten(1)


def with_foreseen(problem: Problem, level: Tensor, std: Tensor, variance: Tensor, steps: int) -> Tensor:
    """A weighted geometric mean of the draws' `std` and the error that a corrector foresees.

    `variance` is [rows, parts × pixels], and `level` is the draws'.
    """
    operator = problem.operator
    if operator.is_complex:
        # The magnitude errs as the part along the phase does.
        variance = variance.chunk(2, 1)[0] * (
            1 + NOISY_PHASE * (problem.typical_noise / level**2).clamp(max=1)
        )
    foreseen = (
        variance.sqrt().view(len(std), -1, *operator.shape[1:]).expand(-1, *operator.image_shape).flatten(1)
    )
    length, scatter = min(1.0, steps / FULL_RANGE_STEPS), std.norm(dim=1, keepdim=True) + 1e-30
    std = std / (scatter / foreseen.norm(dim=1, keepdim=True) / WIDEST_DRAWS).clamp(min=1)
    weight = DRAWS_WEIGHT * length
    both: Tensor = HEAVY_TAILS * foreseen.pow(1 - weight).mul(std.pow(weight))
    if not isinstance(operator, Convolution) or operator.stride > 1:
        return both
    # The corrector takes amplified noise for texture, and a kernel's zeros for a lost band. The draws do not.
    least = scatter * (1 + SHORT_DRAWS * (1 - length) * operator.direct)
    size = both.norm(dim=1, keepdim=True)
    return both.mul(size.clamp(max=LONG_DRAWS * scatter / length).maximum(least) / (size + 1e-30))


def with_hidden(operator: Operator, known: Responses, image: Tensor, std: Tensor) -> Steps[Tensor]:
    """Adds the error in what A hides, which neither short draws nor a corrector show.

    `image` has its zero at 0. A black background gets none, since an image that is never negative cannot
    hide much there.
    """
    hidden = (yield from blindness(operator, known)).hidden
    if hidden is None:
        return std
    planes = image.view(-1, *operator.shape)
    light = local_mean(planes.abs().mean(1, keepdim=True), 15)
    lit = (light / (LIT * light.mean((2, 3), keepdim=True) + 1e-12)).clamp(max=1)
    return (std.view(-1, *operator.image_shape).square() + lit * contrast(planes) * hidden).sqrt().flatten(1)


def widening(share: Tensor) -> Tensor:
    """[rows, 1]: the factor of `std` where A sees less of the image than a corrector can tell."""
    return (LEAST_SHARE / share).pow(GROWTH).clamp(1, WIDEST)
