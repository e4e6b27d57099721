"""Vector approximate message passing with the model's denoiser (Rangan, Schniter and Fletcher, 2019).

Two experts take turns, each handing on only what it added: the measurements, and the denoiser. If A is
like a random matrix, what the denoiser receives is the true image plus white noise of a known level, and
its divergence there gives its own error. The noise of y need not be known, because that level is measured
on the residual.
"""

import torch
from torch import Tensor

from genrecon.inverse.deviation import blur
from genrecon.inverse.evidence import Evidence, Refined
from genrecon.inverse.noise import fitted_variance, variance_beside_noise
from genrecon.inverse.prior import Prior
from genrecon.priors.networks import Denoiser
from genrecon.schema.base import Shape

ROUNDS = 36
# The last rounds are averaged, which removes the jitter of the random probes.
AVERAGED = 20
DAMPING = 0.85
# The probe's length, in noise levels.
PROBE = 0.2
# The divergence gives the error of a perfect denoiser. A trained one errs by about this much more.
MARGIN = 1.3


def vamp(prior: Prior, evidence: Evidence) -> Refined:
    projection, n, measured = evidence.projection(), evidence.mean.shape[1], evidence.measured
    unknown, declared = evidence.noise.isnan(), evidence.noise.nan_to_num(0) * evidence.noise_shape
    rank = measured.sum(1, keepdim=True)
    brightness = projection.project(torch.ones_like(evidence.mean)).square()
    guess, history = evidence.mean, []
    error = first_error = evidence.spread.mean(1, keepdim=True) + prior.manifest.model_error
    for probe in evidence.normals(2, ROUNDS, n).sign().unbind(1):
        residual = evidence.target - projection.project(guess)
        squares = residual.square()
        own = variance_beside_noise(squares, declared, measured, error)
        total = torch.where(
            unknown, fitted_variance(squares, 1e-10, evidence.noise_shape, measured), own + declared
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
        # Evidence too weak for the denoiser's range is scaled down into it.
        shrink = (Denoiser.MAX_SIGMA**2 / level).clamp(max=1)
        step = projection.lift(residual * precision) * (shrink * n / information)
        # 0/1 patterns measure the mean brightness in full, so it needs none of the gain that the rest does.
        gain = (precision * brightness).sum(1, keepdim=True) * shrink / information
        noisy, level = guess + step - step.mean(1, keepdim=True) * (1 - 1 / gain.clamp(min=1)), level * shrink

        sigma = level.sqrt().clamp(min=Denoiser.MIN_SIGMA)
        pair = torch.cat([noisy, noisy + PROBE * sigma * probe])
        clean, nudged = prior.denoise(pair, sigma.repeat(2, 1)).clamp(-1, 1).chunk(2)
        response = (nudged - clean) / (PROBE * sigma)
        divergence = (response * probe).mean(1, keepdim=True).clamp(0.001, 0.9)
        error = level * divergence / (1 - divergence)
        guess = guess.lerp((clean - divergence * noisy) / (1 - divergence), DAMPING)
        # What the evidence was too weak to correct is still there.
        mse = (level * divergence).maximum((1 - shrink) * first_error / MARGIN)
        history.append((clean, response.square(), mse, typical - error))
    images, responses, errors, noises = (torch.stack(each) for each in zip(*history[-AVERAGED:], strict=True))

    image, mse = images.mean(0), errors.mean(0)
    noise = torch.where(unknown, noises.mean(0).clamp(min=0), evidence.noise)
    trust = measured * (mse + 1e-12) / (mse + 1e-12 + noise * evidence.noise_shape)
    image = image + projection.lift(trust * (evidence.target - projection.project(image)))
    return Refined(
        image, MARGIN * mse * _error_map(responses.mean(0), evidence.spread, prior.manifest.shape), noise
    )


def _error_map(response: Tensor, spread: Tensor, shape: Shape) -> Tensor:
    """With a mean of 1. The error lies where the denoiser follows its input and where chains disagree."""
    local, doubtful = response.lerp(blur(response, shape), 0.3) + 1e-12, blur(spread, shape) + 1e-12
    return 0.78 * local / local.mean(1, keepdim=True) + 0.2 * doubtful / doubtful.mean(1, keepdim=True) + 0.02
