"""The posterior mean under the Gaussian prior of `spectrum`: the best linear estimate, and ADMM's start.

The prior is a smooth field plus white noise. Given the field, the white part has a closed form, so conjugate
gradients solve for the field alone, preconditioned by the operator's mean gain at each frequency.
"""

from functools import partial

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn.functional import pad

from genrecon.operators.base import evened
from genrecon.operators.conjugate_gradients import conjugate_gradients
from genrecon.solvers import spectrum
from genrecon.solvers.splitting import Problem, Split
from genrecon.solvers.steps import Steps, rowwise

# The field is periodic on a grid this much larger than the image, which keeps opposite edges apart.
MARGIN = 16
# The preconditioner takes the prior as this much stronger at first, and eases by this factor an iteration.
# The coarse image is thus found first, and does not alias into the detail.
FIRST_DAMPING, EASING = 300.0, 3.5


@rowwise
def wiener(problem: Problem, known: spectrum.Responses, sigma: Tensor, iterations: int) -> Steps[Split]:
    """`sigma` [rows, 1] is the white part's size. The estimate is image + removed."""
    operator, rows, device = problem.operator, len(sigma), sigma.device
    channels, height, width = operator.shape
    grid = next_fast_len(height + MARGIN, real=True), next_fast_len(width + MARGIN, real=True)
    ridge = problem.ridge(sigma)
    typical, weight = evened(ridge)

    precision = spectrum.WHITE**2 / spectrum.power((channels, *grid), spectrum.EXPONENTS[1], device)
    bands = spectrum.band_of(spectrum.frequencies(*grid, device), operator.shape)
    seen = known.gain.view(channels, -1)[:, bands]
    whitening = (precision + seen / (1 + typical[:, :, None, None])).rsqrt()
    # rfft2 keeps one of each pair of opposite frequencies, which must then count twice in a dot product.
    column = torch.arange(grid[1] // 2 + 1, device=device)
    twice = torch.where((column > 0) & (2 * column < grid[1]), 2**0.5, 1.0)
    into, out_of, prior = whitening / twice, whitening * twice, precision * whitening.square()

    def complex_of(flat: Tensor) -> Tensor:
        return torch.view_as_complex(flat.view(rows, channels, grid[0], -1, 2))

    def field(flat: Tensor) -> Tensor:
        planes = torch.fft.irfft2(complex_of(flat) * into, grid, norm="ortho")
        return spectrum.opponent(planes[:, :, :height, :width].contiguous(), inverse=True).flatten(1)

    def pulled(readings: Tensor) -> Tensor:
        images = operator.adjoint(weight * operator.precondition(weight * readings, typical))
        planes = spectrum.opponent(images.reshape(rows, *operator.shape))
        padded = pad(planes, (0, grid[1] - width, 0, grid[0] - height))
        pull: Tensor = torch.fft.rfft2(padded, norm="ortho") * out_of
        return pull

    def normal(flat: Tensor) -> Tensor:
        return torch.view_as_real(pulled(operator.forward(field(flat))) + prior * complex_of(flat)).flatten(1)

    def damped(strength: float, flat: Tensor) -> Tensor:
        return torch.view_as_real(complex_of(flat) * torch.reciprocal(1 + (strength - 1) * prior)).flatten(1)

    brightness, rest = spectrum.flat_fit(operator, problem.target)
    given = torch.view_as_real(pulled(rest)).flatten(1)
    stages = (partial(damped, max(1, FIRST_DAMPING / EASING**done)) for done in range(iterations))
    solution, _ = yield from conjugate_gradients(normal, stages, given, None)
    return (yield from with_white_part(problem, brightness + field(solution), sigma, None, iterations))


def with_white_part(
    problem: Problem, field: Tensor, sigma: Tensor, start: Tensor | None, iterations: int
) -> Steps[Split]:
    """The Wiener estimate, given its smooth `field`. `start` is a guess of the multipliers."""
    operator = problem.operator
    residual = problem.target - operator.forward(field)
    dual = yield from operator.dual(residual, problem.ridge(sigma), start, iterations)
    white = operator.adjoint(dual)
    return Split(field, white, dual, white, sigma)
