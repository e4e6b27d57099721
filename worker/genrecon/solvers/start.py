"""The solver's start: the Wiener estimate, with a first noise level and without outlying readings."""

from typing import NamedTuple

from torch import Tensor

from genrecon.operators import Operator
from genrecon.solvers import faults, spectrum
from genrecon.solvers.likelihood import Variance
from genrecon.solvers.splitting import Problem, Split
from genrecon.solvers.steps import Steps
from genrecon.solvers.wiener import wiener

# An unknown noise starts no lower than this times the prior's amplitude, so that nothing is over-amplified.
FIRST_NOISE = 1e-3


class Start(NamedTuple):
    target: Tensor  # with the readings that are left out replaced by their predictions
    variance: Variance
    amplitude: Tensor
    state: Split
    unused: Tensor | None


def find_start(
    operator: Operator,
    known: spectrum.Responses,
    target: Tensor,
    variance: Variance,
    unused: Tensor | None,
    iterations: int,
) -> Steps[Start]:
    """The Wiener estimate. It is made again whenever it shows more readings to be outliers."""
    unknown = bool(variance.scale.isnan().any())
    declared = None if unknown else variance.total.mean(1, keepdim=True)
    for attempt in range(4):
        rest = spectrum.flat_fit(operator, target)[1]
        fitted = yield from spectrum.fit(operator, known, rest, declared)
        amplitude = fitted.amplitude.clamp(min=1e-12)
        first = fitted.least_noise.maximum(FIRST_NOISE * amplitude)
        trial = variance._replace(scale=first) if unknown else variance
        if unused is not None:
            trial = trial._replace(known=trial.known + faults.UNUSED * unused, shape=trial.shape * ~unused)
        problem = Problem(operator, target, trial.total)
        state = yield from wiener(problem, known, spectrum.WHITE * amplitude.sqrt(), iterations)
        if attempt == 3:
            break
        predicted, spread = operator.forward(state.image), rest.square().mean(1, keepdim=True).sqrt()
        more = faults.outliers(state.dual, target - predicted, spread) if operator.multiplexes else None
        if more is not None and more.any():
            unused = more if unused is None else unused | more
        elif unused is None or attempt:
            break
        # The readings that are left out have misled the fit of the spectrum.
        target = predicted.where(unused, target)
    # The amplitude of highest likelihood, given the spectrum's shape, is yᵀ K⁻¹ y / m times the one in use.
    growth = (state.dual * rest).mean(1, keepdim=True) / state.sigma.square()
    return Start(target, trial, amplitude * growth.clamp(0.25, 4), state, unused)
