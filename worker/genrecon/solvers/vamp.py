"""Vector approximate message passing with the model's denoiser (Rangan, Schniter and Fletcher, 2019).

It alternates an LMMSE step and a denoising step, each with the Onsager correction. If A is
like a random matrix, what the denoiser receives is the true image plus white noise of a known level, and
its divergence there gives its own error. The noise of y need not be known, because that level is measured
on the residual.
"""

import torch
from torch import Tensor

from genrecon.inverse.basis import Projection
from genrecon.inverse.deviation import blur
from genrecon.inverse.noise import fitted_variance, variance_beside_noise
from genrecon.inverse.pooled import Pooled, Refined
from genrecon.inverse.prior import Prior
from genrecon.schema.base import Shape
from genrecon.solvers.steps import Steps

ROUNDS = 36
# The share of the rounds, at the end, that is averaged to remove the jitter of the random probes.
AVERAGED = 0.55
DAMPING = 0.85
# The probe's length, in noise levels.
PROBE = 0.2
# The divergence gives the error of a perfect denoiser. A trained one errs by about this much more.
MARGIN = 1.3


def vamp(prior: Prior, pooled: Pooled, rounds: int = ROUNDS) -> Steps[Refined]:
    projection, n, measured = pooled.projection(), pooled.mean.shape[1], pooled.measured
    unknown, declared = pooled.noise.isnan(), pooled.noise.nan_to_num(0) * pooled.noise_shape
    rank = measured.sum(1, keepdim=True)
    brightness = projection.forward(torch.ones_like(pooled.mean)).square()
    guess, history = pooled.mean, []
    error = first_error = pooled.spread.mean(1, keepdim=True) + prior.manifest.model_error
    for probe in pooled.normals(2, rounds, n).sign().unbind(1):
        residual = pooled.target - projection.forward(guess)
        squares = residual.square()
        own = variance_beside_noise(squares, declared, measured, error)
        total = torch.where(
            unknown, fitted_variance(squares, 1e-10, pooled.noise_shape, measured), own + declared
        )
        # The denoiser meets the noise that was drawn, not the noise that was expected.
        total = total * (squares / total).sum(1, keepdim=True) / rank + 1e-12
        precision = measured / total
        # A coordinate far cleaner than the rest, as the mean of 0/1 patterns is, would not look like noise.
        precision = precision.minimum(1.25 * precision.sum(1, keepdim=True) / rank)
        information = precision.sum(1, keepdim=True)
        typical = (precision.square() * total).sum(1, keepdim=True) * rank / information.square()
        # Without the noise, the denoiser's word is the only way to tell the guess's error from it.
        own = torch.where(unknown, error, own).minimum(typical)
        level = (typical * n / rank - own).clamp(min=0)
        # Pooled too weak for the denoiser's range is scaled down into it.
        shrink = (prior.denoiser.max_sigma**2 / level).clamp(max=1)
        step = projection.adjoint(residual * precision) * (shrink * n / information)
        # 0/1 patterns measure the mean brightness in full, so it needs none of the gain that the rest does.
        gain = (precision * brightness).sum(1, keepdim=True) * shrink / information
        noisy, level = guess + step - step.mean(1, keepdim=True) * (1 - 1 / gain.clamp(min=1)), level * shrink

        sigma = level.sqrt().clamp(min=prior.denoiser.min_sigma)
        pair = torch.cat([noisy, noisy + PROBE * sigma * probe])
        clean, nudged = prior.denoise(pair, sigma.repeat(2, 1)).clamp(-1, 1).chunk(2)
        response = (nudged - clean) / (PROBE * sigma)
        divergence = (response * probe).mean(1, keepdim=True).clamp(0.001, 0.9)
        error = level * divergence / (1 - divergence)
        guess = guess.lerp((clean - divergence * noisy) / (1 - divergence), DAMPING)
        # Below its least level, the denoiser errs more than the true level says.
        mse = level.lerp(sigma.square(), 0.3) * divergence
        history.append((clean, response.square(), mse, typical - error, shrink))
        yield None
    image, response, mse, noise, shrink = (
        torch.stack(each).mean(0) for each in zip(*history[-round(AVERAGED * rounds) :], strict=True)
    )

    # Scaled-down evidence adds the same noise round after round, so chains that were told of it do better.
    weak = (2 * (1 - shrink)).clamp(max=1)
    image = image.lerp(pooled.mean, weak * ~unknown)
    mse = (MARGIN * mse).lerp(first_error, torch.where(unknown, weak / 2, weak))
    noise = torch.where(unknown, noise.clamp(min=0), pooled.noise)
    trust = measured * (mse + 1e-12) / (mse + 1e-12 + noise * pooled.noise_shape)
    where = _error_map(response, pooled.spread, weak, prior.manifest.shape)
    missing = trust * (pooled.target - projection.forward(image))
    return Refined(image + _correction(projection, missing, where), mse * where, noise)


def _correction(projection: Projection, missing: Tensor, where: Tensor) -> Tensor:
    """A change that supplies the `missing` coordinates, mostly from the pixels that are in doubt."""
    change = torch.zeros_like(where)
    for _ in range(4):
        direction = where * projection.adjoint(missing)
        seen = projection.forward(direction)
        length = (missing * seen).sum(1, keepdim=True) / seen.square().sum(1, keepdim=True).clamp(min=1e-30)
        change, missing = change + length * direction, missing - length * seen
    return change + projection.adjoint(missing)


def _error_map(response: Tensor, spread: Tensor, weak: Tensor, shape: Shape) -> Tensor:
    """With a mean of 1. The error lies where the denoiser follows its input and where chains disagree."""
    local, doubtful = response.lerp(blur(response, shape), 0.3) + 1e-12, blur(spread, shape) + 1e-12
    local, doubtful = (each / each.mean(1, keepdim=True) for each in (local, doubtful))
    return 0.98 * local.lerp(doubtful, 0.2 + 0.5 * weak) + 0.02
