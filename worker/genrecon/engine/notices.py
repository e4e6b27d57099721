"""The warnings of a result. Each one means that the user ought to act."""

from collections.abc import Iterator, Sequence

import numpy as np

from genrecon.engine.harvest import Chains
from genrecon.inverse.chains import DIVERGED, OK
from genrecon.schema.request import Request
from genrecon.schema.result import Diagnostics, Notice

LOW_ACCEPTANCE = 0.05
# A chain has not settled if the loss of its last third is below this share of that of its first.
FALLING = 0.5


def notices(request: Request, diagnostics: Sequence[Diagnostics], chains: Chains) -> list[Notice]:
    found = []
    for code, flags, message in _checks(request, diagnostics, chains):
        if images := np.flatnonzero(flags).tolist():
            subject = f"Image{'s' if len(images) > 1 else ''} {_listed(images)}"
            found.append(Notice(code=code, message=f"{subject}: {message}", images=images))
    return found


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:8])) + (f" and {len(items) - 8} more" if len(items) > 8 else "")


def _checks(
    request: Request, diagnostics: Sequence[Diagnostics], chains: Chains
) -> Iterator[tuple[str, Sequence[bool], str]]:
    spec = request.sampler
    noise = " noise_std (declare it if the noise is strong)," if request.noise_std is None else " noise_std,"
    tuning = (
        ""
        if spec.beta is None and spec.step_size is None
        else " Your step_size or beta may also keep the chains from fitting."
    )
    yield (
        "does_not_fit",
        [not each.fits for each in diagnostics],
        "the model does not explain the measurements, so do not trust the picture. Check the sensing seed "
        f"and rng, the scale of A and y, pixel_range, sensing.layout,{noise} and that the model suits "
        f"the scene.{tuning}",
    )
    named = [f"{chain} of image {image}" for image, chain in np.argwhere(chains.status == DIVERGED)]
    yield (
        "chain_diverged",
        [each.diverged_chains > 0 for each in diagnostics],
        f"chains diverged and were left out (chain {_listed(named)}). "
        "Lower sampler.step_size or leave it out.",
    )
    rates = [each.acceptance_rate for each in diagnostics]
    yield (
        "chains_not_moving",
        [rate is not None and rate < LOW_ACCEPTANCE for rate in rates],
        "nearly every step was rejected, so the chains say little. "
        "Lower sampler.step_size, or widen radius or max_step.",
    )
    third = chains.losses.shape[2] // 3
    if third >= 4:
        losses = np.where((chains.status == OK)[:, :, None], chains.losses, 0)
        first, last = losses[:, :, :third].sum((1, 2)), losses[:, :, -third:].sum((1, 2))
        yield (
            "not_converged",
            [
                bool(falling) and each.image_ess is not None
                for falling, each in zip(last < FALLING * first, diagnostics, strict=True)
            ],
            "the loss was still falling while draws were kept. Raise sampler.steps or burn_in.",
        )
