"""Whether the model explains the measurements. Refinement can fit any y, so the chains' image is judged."""

import torch
from torch import Tensor

from genrecon.inverse.evidence import Evidence

# The residual's variance may be this many times the model's usual error: from the fewer, for a faint signal,
# to the more, as this share of the signal's power allows.
MODEL_ERRORS, SIGNAL_SHARE = (2.5, 5.0), 0.1
# Undeclared noise may have up to this share of the signal's power. A wrong seed looks like more than that.
MOST_NOISE = 0.15
# Measurements this weak (2% of the pixel range) of a picture this dark: the declared range is too wide.
FAINT, DARK = 0.04**2, 0.25
# A picture with 99.5% of its pixels above this, in a range centred on 0, was measured on [0, high].
NEVER_NEGATIVE = -0.15
# Shadows begin here. They may not be measured this far below black, by this many standard errors.
SHADOW, BELOW_BLACK, STANDARD_ERRORS = -0.85, 0.15, 1.7


def fits(evidence: Evidence, model_error: float, share: Tensor) -> Tensor:
    """[images, 1], bool. The measured coordinates hold `share` times an even share of the model's error."""
    rank = evidence.measured.sum(1, keepdim=True)
    powers = (evidence.target - evidence.blank).square() / evidence.noise_shape.clamp(min=1e-30)
    # 0/1 and low-order patterns put most of their power in the mean brightness, which any picture can match.
    signal = (powers.sum(1, keepdim=True) - powers.amax(1, keepdim=True)) / (rank - 1).clamp(min=1)
    noise = torch.where(evidence.noise.isnan(), MOST_NOISE * signal, 1.5 * evidence.noise)
    fewer, more = (count * model_error * share for count in MODEL_ERRORS)
    allowed = more.minimum(fewer + SIGNAL_SHARE * signal) + noise * evidence.noise_shape
    explained = (evidence.residual().square() / allowed).sum(1, keepdim=True) < rank + rank.sqrt()

    faint = (evidence.target - evidence.blank).square().sum(1, keepdim=True) < FAINT * rank
    too_wide = faint & ((evidence.mean.mean(1, keepdim=True) - evidence.zero).abs() < DARK)
    half_used = (evidence.zero == 0) & (
        (evidence.mean < NEVER_NEGATIVE).float().mean(1, keepdim=True) < 0.005
    )
    return explained & ~too_wide & ~half_used & ~_darker_than_black(evidence, allowed.rsqrt(), share)


def _darker_than_black(evidence: Evidence, weight: Tensor, share: Tensor) -> Tensor:
    """A bright photograph on [-1, 1] passes for a dark one on [0, 1], but for its shadows."""
    projection, shadows = evidence.projection(), evidence.mean < SHADOW
    blackened = evidence.mean.masked_fill(shadows, -1)
    excess = weight * (projection.project(blackened) - evidence.target)
    seen = weight * projection.project(shadows.float())
    along, length = (excess * seen).sum(1, keepdim=True), seen.norm(dim=1, keepdim=True)
    # Coarse patterns see neighbouring pixels' errors add up, so chance goes further there.
    scatter: Tensor = (
        share.sqrt() * excess.norm(dim=1, keepdim=True) / evidence.measured.sum(1, keepdim=True).sqrt()
    )
    return torch.gt(along, length * torch.maximum(BELOW_BLACK * length, STANDARD_ERRORS * scatter))
