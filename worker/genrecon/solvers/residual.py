"""The residual step: the mean of x = G(z) + r given the measurements, for a Gaussian deviation r.

With S the covariance of r, the answer is  mean + S Bᵀ (B S Bᵀ + noise)⁻¹ (t − B mean).  Conjugate gradients
apply the inverse, so no matrix is formed and images with different operators share a batch. Simulated
problems are solved beside the real one. Their errors give the uncertainty, and they show what the real
solution should look like, from which the size of r and an unknown noise are found (restricted maximum
likelihood by fixed-point iteration).
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from genrecon.inverse import deviation
from genrecon.inverse.dct import transform
from genrecon.inverse.pooled import Pooled, Refined
from genrecon.inverse.prior import Prior
from genrecon.operators.conjugate_gradients import conjugate_gradients
from genrecon.solvers.steps import Steps

SIMULATIONS = 12
ROUNDS = 6
ITERATIONS = 8
# How firmly the size of r is held to the model's: a share of the measurements, counted as already seen.
BELIEF = 0.15
# A deviation that sits on a few pixels, as a digit's does, is not Gaussian, and leaves this much more error
# than the simulated ones. Noise hides the difference.
SPARSE_TAILS = 2.05


def residual_step(prior: Prior, pooled: Pooled, usual: Tensor) -> Steps[Refined]:
    """`usual` is each pixel's variance around a generated image, to which the chains' spread is added."""
    shape, count = prior.manifest.shape, len(pooled.mean)
    projection, measured = pooled.projection(1 + SIMULATIONS), pooled.measured[:, None]
    expected = usual + pooled.spread
    amplitude, spectrum = expected.sqrt()[:, None], prior.statistics["spectrum"]

    def rowwise(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        return function(rows.flatten(0, 1)).reshape(count, 1 + SIMULATIONS, -1)

    def covariance(images: Tensor) -> Tensor:
        colour = lambda flat: transform(transform(flat, shape) * spectrum, shape, inverse=True)  # noqa: E731
        return amplitude * rowwise(colour, amplitude * images)

    def regularised(ridge: Tensor, weights: Tensor) -> Tensor:
        return rowwise(projection.forward, covariance(rowwise(projection.adjoint, weights))) + ridge * weights

    white = pooled.normals(0, 1 + SIMULATIONS, pooled.mean.shape[1])
    drawn = deviation.draw(prior.statistics, expected, white, shape)
    seen = rowwise(projection.forward, drawn)
    diagonal = seen.square().mean(1, keepdim=True)
    # A rank never exceeds n, and drawing n numbers keeps the stream independent of the batch's width.
    jitter = pooled.normals(1, 1 + SIMULATIONS, pooled.mean.shape[1])[:, :, : measured.shape[2]]
    noise_shape, real = pooled.noise_shape[:, None], pooled.residual()[:, None]

    unknown, rank = pooled.noise.isnan()[:, None], measured.sum(2, keepdim=True)
    guess = 0.3 * (real.square() / noise_shape.clamp(min=1)).sum(2, keepdim=True) / rank
    noise = torch.where(unknown, guess, pooled.noise[:, None])
    size, belief = torch.ones_like(noise), 4 + BELIEF * rank * unknown
    weights = torch.zeros_like(seen)
    for round_ in range(ROUNDS + 1):
        ridge = noise * noise_shape / size + 1e-6 * diagonal
        given = torch.cat([real / size.sqrt(), (seen + ridge.sqrt() * jitter)[:, 1:]], 1)
        iterations = ITERATIONS if round_ < ROUNDS else 2 * ITERATIONS
        scaling = measured / (diagonal + ridge + 1e-30)
        weights, left = yield from conjugate_gradients(
            partial(regularised, ridge), [partial(torch.mul, scaling)] * iterations, given, weights
        )
        if round_ < ROUNDS:
            by_noise = (ridge * weights.square()).sum(2, keepdim=True)
            by_signal = ((given - left) * weights).sum(2, keepdim=True) - by_noise
            ratio = by_noise[:, :1] / by_noise[:, 1:].mean(1, keepdim=True).clamp(min=1e-30)
            noise = torch.where(unknown, noise * ratio.clamp(0.1, 10), noise)
            size = (size * by_signal[:, :1] + belief) / (by_signal[:, 1:].mean(1, keepdim=True) + belief)

    # What the iteration left unexplained is added directly, so exact measurements are met exactly.
    rest = left * diagonal / (diagonal + ridge + 1e-30)
    found = covariance(rowwise(projection.adjoint, weights)) + rowwise(projection.adjoint, rest)
    errors = (found - drawn)[:, 1:].square().mean(1)
    wider = (usual + deviation.widened(pooled.spread, shape)) / expected
    even = expected.mean(1, keepdim=True).square() / expected.square().mean(1, keepdim=True)
    hidden = (measured * ridge / (diagonal + ridge + 1e-30)).sum(2) / rank[:, 0]
    tails = 1 + (SPARSE_TAILS - 1) * (1 - even) * (1 - 0.6 * hidden)
    # The chains absorb much of a sparse deviation, so there a small residual is no sign of a small error.
    variance = tails * errors * size[:, 0].maximum(size[:, 0] ** even.square()) * wider.clamp(min=1)
    return Refined(pooled.mean + size[:, 0].sqrt() * found[:, 0], variance, noise[:, 0])
