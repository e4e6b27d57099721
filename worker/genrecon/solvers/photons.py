"""How photon noise is spread over the readings and the image."""

from typing import NamedTuple

from torch import Tensor

from genrecon.solvers.splitting import Problem

# The variance of a photon count that is predicted to be zero, against that of an average one.
DARK = 0.03
# The share of the mean brightness from which a pixel has its part of any photon noise.
LIT = 0.4


def photon_shape(predicted: Tensor) -> Tensor:
    """Poisson variances with a mean near 1.

    They follow a smooth prediction, since the readings would bias them.
    """
    return (predicted / predicted.abs().mean(1, keepdim=True).clamp(min=1e-30)).clamp(min=0) + DARK


class Light(NamedTuple):
    """Where photon noise would be. Dark regions have none, and would pull an estimate of the noise down."""

    pixels: Tensor  # [rows, n], bool
    readings: Tensor  # [rows, m]: weights up to 1
    poisson: bool  # photon noise is declared

    @classmethod
    def of(cls, problem: Problem, image: Tensor, zero: Tensor, poisson: bool) -> "Light":
        """Readings that are never negative may be counts, whatever was declared. `zero` is x = 0."""
        operator, image = problem.operator, image - zero
        readings = problem.target - operator.forward(zero)
        negative = readings < -1e-5 * problem.target.abs().amax(1, keepdim=True)
        counts = (negative.float().mean(1, keepdim=True) < 0.02) | poisson
        weights = photon_shape(operator.forward(image)).clamp(max=1).square()
        return cls(~counts | (image >= LIT * image.mean(1, keepdim=True)), weights.where(counts, 1), poisson)
