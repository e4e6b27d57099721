"""The solver's start: the Wiener estimate, with a first noise level and without outlying readings."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.operators import Operator
from genrecon.solvers import faults, spectrum
from genrecon.solvers.likelihood import Variance
from genrecon.solvers.noise_bounds import Floor, least_in_projections
from genrecon.solvers.photons import Light
from genrecon.solvers.splitting import Problem, Split, normals
from genrecon.solvers.steps import Steps
from genrecon.solvers.wiener import wiener

# An unknown noise starts no lower than this times the prior's amplitude, so that nothing is over-amplified.
FIRST_NOISE = 1e-3
# The mean of 1 / (singular value)² above which A weakens the image enough for the spectrum to show the noise.
WEAKENING = 4.0


class Start(NamedTuple):
    target: Tensor  # with the readings that are left out replaced by their predictions
    variance: Variance
    amplitude: Tensor
    state: Split
    unused: Tensor | None
    least: Tensor  # [rows, 1]: of an unknown noise's scale, if the readings contradict each other; else 0


def find_start(
    operator: Operator,
    known: spectrum.Responses,
    target: Tensor,
    variance: Variance,
    unused: Tensor | None,
    iterations: int,
    random: torch.Generator,
) -> Steps[Start]:
    """The Wiener estimate. It is made again if it shows more outliers, or that its noise is wrong."""
    unknown = bool(variance.scale.isnan().any())
    most = variance.total.mean(1, keepdim=True).nan_to_num(torch.inf)
    estimate = partial(_estimate, operator, known, variance, iterations)
    least = torch.zeros_like(most)
    start, rest = yield from estimate(target, unused, least, most)
    for attempt in range(3):
        predicted = operator.forward(start.state.image)
        spread = rest.square().mean(1, keepdim=True).sqrt()
        more = faults.outliers(start.state.dual, target - predicted, spread) if operator.multiplexes else None
        if more is not None and more.any():
            unused = more if unused is None else unused | more
        elif unused is None or attempt:
            break
        # The readings that are left out have misled the fit of the spectrum.
        target = predicted.where(unused, target)
        start, rest = yield from estimate(target, unused, least, most)
    if unknown:
        denied = yield from _denied(operator, known, start, iterations, random)
        shown = least_in_projections(operator, target, start.state)
        if unused is not None:
            shown = shown * ~unused.any(1, keepdim=True)  # Predicted readings contradict the others too.
        start = start._replace(least=(shown - variance.known.mean(1, keepdim=True)).relu())
        if (denied | (start.least > start.variance.scale)).any():
            start, rest = yield from estimate(target, unused, start.least, most.masked_fill(denied, 0))
    # The amplitude of highest likelihood, given the spectrum's shape, is yᵀ K⁻¹ y / m times the one in use.
    growth = (start.state.dual * rest).mean(1, keepdim=True) / start.state.sigma.square()
    return start._replace(amplitude=start.amplitude * growth.clamp(0.25, 4))


def _estimate(
    operator: Operator,
    known: spectrum.Responses,
    variance: Variance,
    iterations: int,
    target: Tensor,
    unused: Tensor | None,
    least: Tensor,
    most: Tensor,
) -> Steps[tuple[Start, Tensor]]:
    """With a noise from `least` to `most`. Also returns what a uniform image leaves of the target."""
    _, rest = spectrum.flat_fit(operator, target)
    fitted = yield from spectrum.fit(operator, known, rest, most)
    amplitude = fitted.amplitude.clamp(min=1e-12)
    if variance.scale.isnan().any():
        variance = variance._replace(scale=fitted.least_noise.maximum(FIRST_NOISE * amplitude).maximum(least))
    if unused is not None:
        variance = Variance(variance.known + faults.UNUSED * unused, variance.shape * ~unused, variance.scale)
    problem = Problem(operator, target, variance.total)
    state = yield from wiener(problem, known, spectrum.WHITE * amplitude.sqrt(), iterations)
    return Start(target, variance, amplitude, state, unused, least), rest


def _denied(
    operator: Operator, known: spectrum.Responses, start: Start, iterations: int, random: torch.Generator
) -> Steps[Tensor]:
    """[rows, 1], bool: whether what the spectrum took for noise is the image.

    Stars and fringes have no falling spectrum. Once they are smoothed away, the denoiser never finds them.
    """
    target, variance, amplitude, state, *_ = start
    noisy = variance.scale > FIRST_NOISE * amplitude
    suspect = noisy & (known.noise.sum() < WEAKENING * known.counts.sum()) & operator.direct
    if not suspect.any():
        return suspect
    problem = Problem(operator, variance.shape.sqrt() * normals(target, random).sign(), variance.total)
    response = yield from wiener(problem, known, state.sigma, iterations)
    lit = Light.of(problem._replace(target=target), state.image, 0 * state.image, False).pixels
    return suspect & Floor.of(operator, state.removed, response.removed, lit).denies(variance.scale)
