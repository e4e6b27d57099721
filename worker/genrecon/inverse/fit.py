"""Whether the model explains the measurements. Refinement can fit any y, so the chains' image is judged."""

import torch
from torch import Tensor

from genrecon.inverse.evidence import Evidence

# The residual's variance may be this many times the model's usual error.
MODEL_ERRORS = 5.0
# Undeclared noise may have up to this share of the signal's power. A wrong seed looks like more than that.
MOST_NOISE = 0.2
# Measurements this weak (2% of the pixel range) of a picture this dark: the declared range is too wide.
FAINT, DARK = 0.04**2, 0.25
# A picture with nothing darker than this, in a range centred on 0, was measured on [0, high].
NEVER_NEGATIVE = -0.1


def fits(evidence: Evidence, model_error: Tensor) -> Tensor:
    """[images, 1], bool."""
    rank = evidence.measured.sum(1, keepdim=True)
    powers = (evidence.target - evidence.blank).square() / evidence.noise_shape.clamp(min=1e-30)
    # 0/1 and low-order patterns put most of their power in the mean brightness, which any picture can match.
    signal = (powers.sum(1, keepdim=True) - powers.amax(1, keepdim=True)) / (rank - 1).clamp(min=1)
    noise = torch.where(evidence.noise.isnan(), MOST_NOISE * signal, 1.5 * evidence.noise)
    allowed = MODEL_ERRORS * model_error + noise * evidence.noise_shape
    explained = (evidence.residual().square() / allowed).sum(1, keepdim=True) < rank + rank.sqrt()

    faint = (evidence.target - evidence.blank).square().sum(1, keepdim=True) < FAINT * rank
    too_wide = faint & ((evidence.mean.mean(1, keepdim=True) - evidence.zero).abs() < DARK)
    half_used = (evidence.zero == 0) & (evidence.mean.amin(1, keepdim=True) > NEVER_NEGATIVE)
    return explained & ~too_wide & ~half_used
