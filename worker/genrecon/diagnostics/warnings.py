"""The warnings of a result. Each one means that the user ought to act."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from genrecon.diagnostics.chains import DIVERGED, OK
from genrecon.diagnostics.conventions import Verdict
from genrecon.schema.arrays import Array
from genrecon.schema.request import Recipe
from genrecon.schema.result import Diagnostics, Notice, Warp

# A code, whether it concerns each image, and what to say.
Check = tuple[str, Sequence[bool] | Array, str]

LOW_ACCEPTANCE = 0.05
# A chain has not settled if the loss of its last third is below this share of that of its first.
FALLING = 0.5


def warnings(checks: Iterable[Check]) -> list[Notice]:
    found = []
    for code, flags, message in checks:
        if images := np.flatnonzero(flags).tolist():
            subject = f"Image{'s' if len(images) > 1 else ''} {_listed(images)}"
            found.append(Notice(code=code, message=f"{subject}: {message}", images=images))
    return found


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:8])) + (f" and {len(items) - 8} more" if len(items) > 8 else "")


def fit_checks(verdicts: Sequence[Verdict], in_range: Sequence[bool]) -> Iterator[Check]:
    for better in dict.fromkeys(filter(None, (verdict.better for verdict in verdicts))):
        yield (
            "does_not_fit",
            [verdict.better == better for verdict in verdicts],
            f"{better} explains the measurements far better than the declared one, so do not trust the "
            "picture. Set it, and run again.",
        )
    yield (
        "does_not_fit",
        [not verdict.explained and verdict.better is None for verdict in verdicts],
        "the model does not explain the measurements, so do not trust the picture. Check the sensing seed, "
        "the order of y, the shape, pixel_range and the gain, and declare noise_std if the noise is strong.",
    )
    yield (
        "does_not_fit",
        [verdict.fits and not fine for verdict, fine in zip(verdicts, in_range, strict=True)],
        "the picture's black or white is not where pixel_range and the model put it, so do not trust its "
        'brightness. Check pixel_range and the scale of A and y, or set gain to "auto".',
    )


def softness_check(soft: Array) -> Check:
    return (
        "too_soft",
        soft,
        "the picture's edges are softer than those of the model's images. If the scene's are not, the true "
        "blur is wider than the declared one, and the error bars are too small.",
    )


def kernel_check(warp: Warp | None, images: int) -> Check:
    scale, degrees = (warp.scale, warp.degrees) if warp else (1, 0)
    turn = f", turned {abs(degrees):g}° {'anti' * (degrees > 0)}clockwise" * bool(degrees)
    return (
        "kernel_adjusted",
        [warp is not None] * images,
        f"the picture shows the declared blur at {scale:.0%} of its size{turn}, so that was used instead. "
        "The exact kernel would give a better image.",
    )


def reading_checks(request: Recipe, unused: Array, flat_top: Array, gain_is_known: bool) -> Iterator[Check]:
    """`unused` and `flat_top` are each image's share of readings: left out, and at a ceiling but used."""
    yield (
        "readings_left_out",
        unused > 0.002,
        f"up to {unused.max():.1%} of the readings are saturated or outlying, and were left out.",
    )
    yield (
        "saturated",
        flat_top > 0.01,
        f"up to {flat_top.max():.0%} of the readings have the same highest value. If the detector was "
        "saturated, the brightest parts are too dark, and their error bars too small.",
    )
    yield (
        "gain_not_identified",
        [request.gain == "auto" and not gain_is_known] * len(unused),
        "the data cannot tell the gain from the scene's brightness, so the picture is right only up to "
        "scale. Its brightest part was made white.",
    )


def chain_checks(diagnostics: Sequence[Diagnostics], status: Array, all_losses: Array) -> Iterator[Check]:
    named = [f"{chain} of image {image}" for image, chain in np.argwhere(status == DIVERGED)]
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
    third = all_losses.shape[2] // 3
    if third >= 4:
        losses = np.where((status == OK)[:, :, None], all_losses, 0)
        first, last = losses[:, :, :third].sum((1, 2)), losses[:, :, -third:].sum((1, 2))
        yield (
            "not_converged",
            [
                bool(falling) and each.image_ess is not None
                for falling, each in zip(last < FALLING * first, diagnostics, strict=True)
            ],
            "the loss was still falling while draws were kept. Raise sampler.steps or burn_in.",
        )
