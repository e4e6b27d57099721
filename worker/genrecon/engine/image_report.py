"""Assembles the result of the stage in image space."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from genrecon.diagnostics.conventions import Verdict
from genrecon.diagnostics.warnings import fit_checks, kernel_check, reading_checks, softness_check, warnings
from genrecon.engine.operators import Geometry, Prepared
from genrecon.engine.outcome import JobError
from genrecon.engine.pooling import DECODED
from genrecon.inverse.prior import Prior
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request
from genrecon.schema.result import Diagnostics, Resolved, Result, Summary
from genrecon.solvers.readings import Calibration
from genrecon.solvers.recover import Recovered


class Found(NamedTuple):
    """On the host, one row an image, in the user's units. Images are flat, and complex if x is."""

    images: Array
    std: Array
    draws: Array  # [image, chain, n]
    losses: Array  # [image, chain]
    noise_std: Array
    poisson_factor: Array
    offset: Array
    unused: Array
    flat_top: Array
    ceiling: Array  # 0 if no light was clipped
    in_range: Array
    soft: Array

    @classmethod
    def of(
        cls, recovered: Recovered, calibration: Calibration, ready: Prepared, soft: torch.Tensor
    ) -> "Found":
        image, std, draws = recovered.image, recovered.std, recovered.draws
        if ready.operator.is_complex:
            image, draws = (torch.complex(*each.chunk(2, -1)) for each in (image, draws))
        variance = recovered.scale[:, 0].cpu().numpy() * (calibration.unit / calibration.noise_gain) ** 2
        lights = calibration.highlights
        return cls(
            image.cpu().numpy(),
            std.cpu().numpy(),
            draws.cpu().numpy(),
            recovered.losses.cpu().numpy() * calibration.unit**2,
            np.sqrt(variance),
            variance / calibration.mean_reading,
            calibration.offset,
            recovered.unused[:, 0].cpu().numpy() + calibration.filled,
            calibration.flat_top,
            0 * variance if lights is None else lights.ceiling[:, 0].cpu().numpy(),
            recovered.in_range[:, 0].cpu().numpy(),
            soft.cpu().numpy(),
        )


def image_report(
    request: Request,
    prior: Prior,
    parts: Sequence[Found],
    verdicts: Sequence[Verdict],
    fingerprint: str,
    geometry: Geometry,
    start: Result | None,
) -> Result:
    """`start` is the result of a generator's chains, which keeps all but its image and its error bars."""
    found = parts[0] if len(parts) == 1 else Found(*map(np.concatenate, zip(*parts, strict=True)))
    if not (np.isfinite(found.images).all() and np.isfinite(found.std).all()):
        raise JobError(
            "diverged", "The image overflowed; check the scale of the measurements and pixel_range."
        )
    count, chains = found.losses.shape
    shape, mean = (count, *request.image_shape), found.draws.mean(1)
    estimate = mean if request.refine == "none" else found.images
    phase = np.angle(estimate).reshape(shape) if np.iscomplexobj(estimate) else None
    images, mean, draws = (each if phase is None else abs(each) for each in (estimate, mean, found.draws))
    std: Array = found.std * np.float32(1 + (request.refine == "none") / chains) ** 0.5
    gain = request.gain if isinstance(request.gain, float) else 1.0
    if request.gain == "auto":
        gain = (
            float(np.quantile(images.ravel()[:: 1 + 2 * (images.size >> 21)], 0.999))
            / (request.pixel_range or (0, 1))[1]
        )
        gain = gain if gain > 0 else 1.0
        images, std, mean, draws = (each / np.float32(gain) for each in (images, std, mean, draws))
    if request.pixel_range is not None:
        images, mean, draws = (each.clip(*request.pixel_range) for each in (images, mean, draws))
    if start is not None and start.summary.resolved.refinement[0] == "residual":
        # Each step knows something that the other does not, so the one that is surer of itself counts more.
        earlier_std = start.std.reshape(std.shape)
        own, other = (np.square(each, dtype=np.float64).mean(1, keepdims=True) for each in (std, earlier_std))
        share = (own**2 / (own**2 + other**2 + 1e-300)).clip(max=0.5).astype(np.float32)
        images = images + share * (start.images.reshape(images.shape) - images)
        # Draws this short miss a thumbnail's coarse uncertainty, and the residual step misses ADMM's gain.
        # So the total is their geometric mean, and a pixel is in doubt if either says so.
        either = np.hypot(std, earlier_std, dtype=np.float64)
        size = (own * other) ** 0.25 / (np.square(either).mean(1, keepdims=True) ** 0.5 + 1e-150)
        std = (size * either).astype(np.float32)
    errors = np.square(std, dtype=np.float64).mean(1).tolist()
    known = request.noise_std is not None
    likelihood = {
        "noise_std": [request.noise_std] * count if known else found.noise_std.tolist(),
        "poisson_factor": found.poisson_factor.tolist() if request.noise == "poisson" else [],
        "offset": found.offset.tolist(),
        "saturation": float(found.ceiling.max()) / (gain if request.gain == "auto" else 1) or None,
        "refinement": ["none" if request.refine == "none" else "admm"] * count,
        "operator_fingerprint": fingerprint,
    }
    checks = [
        *reading_checks(request, found.unused, found.flat_top, gain_is_known=False),
        softness_check(found.soft),
        kernel_check(geometry.warp, count),
    ]
    if start is not None:
        earlier = start.summary
        summary = Summary(
            chain_status=earlier.chain_status,
            diagnostics=[
                each.model_copy(update={"estimated_mse": error})
                for each, error in zip(earlier.diagnostics, errors, strict=True)
            ],
            warnings=[*earlier.warnings, *warnings(checks)],
            resolved=earlier.resolved.model_copy(update=likelihood),
        )
        return replace(start, images=images.reshape(shape), std=std.reshape(shape), summary=summary)

    if geometry.centre is not None:
        sensing = request.sensing.model_copy(update={"centre": geometry.centre})
        request = request.model_copy(update={"sensing": sensing})
    in_range, undefined = found.in_range.tolist(), dict.fromkeys(("r_hat", "ess", "image_r_hat", "image_ess"))
    summary = Summary(
        chain_status=[["ok"] * chains] * count,
        diagnostics=[
            Diagnostics(
                estimated_mse=error,
                fits=verdict.fits and fine,
                acceptance_rate=None,
                stuck_chains=0,
                diverged_chains=0,
                **undefined,
            )
            for error, verdict, fine in zip(errors, verdicts, in_range, strict=True)
        ],
        warnings=warnings([*fit_checks(verdicts, in_range), *checks]),
        resolved=Resolved.model_validate(
            {
                "request": request.recipe,
                "step_size": [[None] * chains] * count,
                "gain": [gain] * count,
                "kernel_warp": geometry.warp,
                "model_hash": prior.model.hash,
                "device": prior.device.type,
                "precision": str(prior.dtype).removeprefix("torch."),
                **likelihood,
            }
        ),
    )
    black, white = summary.resolved.span(images)
    decoded = (
        (255 * ((draws[:, :DECODED].clip(black, white) - black) / (white - black))).round().astype(np.uint8)
    )
    return Result(
        images=images.reshape(shape),
        std=std.reshape(shape),
        sampler_mean=mean.reshape(shape),
        final_losses=found.losses,
        losses=found.losses[:, :, None],
        decoded=decoded.reshape(count, -1, *shape[1:]),
        summary=summary,
        draws=draws.reshape(count, chains, 1, *shape[1:]),
        phase=phase,
    )
