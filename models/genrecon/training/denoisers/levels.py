"""Finds out, by denoising known images, what a network's noise level means and over which levels it works."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace

import torch
from torch import Tensor

from genrecon.priors.denoiser import Denoise
from genrecon.schema.base import InputError
from genrecon.training.checks import Range
from genrecon.training.denoisers.adapter import Convention, DenoiserAdapter

# Noise levels on [-1, 1], an octave apart; and those at which nearly every denoiser is trained.
LEVELS = 0.01 * 2 ** torch.arange(10.0)
_USUAL = LEVELS[2:6]
# A blind network may know a single level, which has to be found more closely.
_FINE = 0.01 * 2 ** (torch.arange(28.0) / 3)

# In dB: the least that a denoiser gains at its best level, the lead at which another convention is taken
# to be the right one, and a difference that does not count.
_WORKS = 2.0
_CLEARLY = 1.5
_NEGLIGIBLE = 0.1


def noise_like(images: Tensor, seed: int = 0) -> Tensor:
    return torch.randn(images.shape, generator=torch.Generator().manual_seed(seed))


def gains(denoise: Denoise, clean: Tensor, levels: Tensor) -> Tensor:
    """At each level, in dB, how far the error lies below that of shrinking each pixel to the mean."""
    noise, errors = noise_like(clean), []
    for sigma in levels:
        errors.append((denoise(clean + sigma * noise, sigma.repeat(len(clean))) - clean).square().mean())
    shrunk = 1 / (1 / clean.var() + 1 / levels.square())
    return (10 * (shrunk / torch.stack(errors)).log10()).nan_to_num(-100, 100, -100)


def _score(gained: Tensor) -> float:
    """A level at which the network does harm will not be used, so it does not matter how much."""
    return float(gained.clamp(min=0).mean())


def is_blind(adapter: DenoiserAdapter, clean: Tensor) -> bool:
    """Whether the network takes no noise level, or ignores it."""
    noisy, sigma = clean + 0.1 * noise_like(clean), torch.full((len(clean),), 0.125)
    # Far apart, since a level in the wrong units may saturate the network. Powers of two scale exactly.
    made = adapter(noisy, sigma)
    return all(torch.equal(adapter(noisy, factor * sigma), made) for factor in (2.0**-10, 2.0**10))


def with_scaling(adapter: DenoiserAdapter, clean: Tensor, blind: bool) -> DenoiserAdapter:
    """Scales the levels above the network's best one to it, and those below, where each helps."""

    def scaled(levels: Range) -> DenoiserAdapter:
        return DenoiserAdapter(adapter.network, adapter.signature, adapter.convention, levels)

    if blind:
        # The best level for the test images' own contrast lies near the best one for scaled images.
        peak = int(gains(adapter, clean, _FINE).argmax())
        near = _FINE[max(0, peak - 2) : peak + 2].tolist()
        best = max(near, key=lambda level: _score(gains(scaled((level, level)), clean, _USUAL)))
    else:
        best = float(LEVELS[gains(adapter, clean, LEVELS).argmax()])
    pinned, free = (gains(each, clean, LEVELS) for each in (scaled((best, best)), adapter))
    below, above = (
        _score(pinned[side]) > _score(free[side]) + _NEGLIGIBLE for side in (best > LEVELS, best < LEVELS)
    )
    return scaled((best if below else 0, best if above else math.inf))


def check_convention(adapter: DenoiserAdapter, clean: Tensor, blind: bool) -> None:
    """Raise `InputError` if the network denoises clearly better under another usual convention."""

    def gained(convention: Convention) -> Tensor:
        tried = DenoiserAdapter(adapter.network, adapter.signature, convention)
        return gains(with_scaling(tried, clean, blind) if blind else tried, clean, _USUAL)

    declared = adapter.convention
    found = {convention: gained(convention) for convention in dict.fromkeys(_rivals(declared, blind))}
    best = max(found, key=lambda convention: _score(found[convention]))
    lead = (found[best] - found[declared])[found[best] > 0].mean()
    if lead > _CLEARLY and found[best].max() > _WORKS:
        changes = [
            f"{key}={value!r}" for key, value in asdict(best).items() if value != getattr(declared, key)
        ]
        raise InputError(
            f"the network denoises {lead:.1f} dB better with {', '.join(changes)} than as it was declared;"
            " give those arguments, or test it with images= like those that it was trained on"
        )


def _rivals(declared: Convention, blind: bool) -> Iterator[Convention]:
    yield declared
    yield replace(declared, returns="noise" if declared.returns == "image" else "image")
    for black, white in ((0, 1), (-1, 1), (0, 255)):
        ranged = replace(declared, network_range=(black, white))
        if blind:
            yield ranged
            continue
        # The level may be in the images' units, or on 0 to 1 or 0 to 255 whatever theirs are.
        for scale in (1, 1 / (white - black), 255 / (white - black)):
            yield replace(ranged, sigma="std", sigma_scale=scale)
        yield replace(ranged, sigma="variance", sigma_scale=1)


def working_range(gained: Tensor) -> Range:
    """The unbroken run of `LEVELS`, around the best, at which the network does some good."""
    low = high = int(gained.argmax())
    if gained[low] < _WORKS:
        raise InputError(
            f"the network does not denoise: at best it gains {gained[low]:.1f} dB over shrinking each pixel."
            " Check that its weights are loaded, and network_range, sigma, sigma_scale and returns"
        )
    while low > 0 and gained[low - 1] > 0:
        low -= 1
    while high + 1 < len(gained) and gained[high + 1] > 0:
        high += 1
    return round(float(LEVELS[low]), 2), round(float(LEVELS[high]), 2)


def bears_bfloat16(denoise: Denoise, clean: Tensor, gained: Tensor) -> bool:
    """Whether the network keeps its `gained` wherever they are positive."""
    try:
        with torch.autocast("cpu", torch.bfloat16):
            reduced = gains(denoise, clean, LEVELS[gained > 0])
    except RuntimeError:  # an operation that takes no mixture of precisions
        return False
    return bool((reduced > gained[gained > 0] - _NEGLIGIBLE).all())


def check_repeatable(denoise: Denoise, clean: Tensor) -> None:
    noisy, sigma = clean + 0.1 * noise_like(clean), torch.linspace(0.1, 0.2, len(clean))
    made = denoise(noisy, sigma)
    if not made.isfinite().all():
        raise InputError("the network returns NaN or infinity; its weights are damaged")
    if not agree(denoise(noisy, sigma), made):
        raise InputError("the network gives different images for the same input; fix its noise")
    if not agree(denoise(noisy[-1:], sigma[-1:]), made[-1:]):
        raise InputError(
            "an image depends on the others in its batch; give each image its own noise level, and normalise"
            " each by itself"
        )


def agree(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-3, atol=1e-3)
