"""Assembles a job's result: its arrays in the user's units, its diagnostics and its warnings."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from genrecon.diagnostics.chains import DIVERGED, OK, STATUS, STUCK
from genrecon.diagnostics.conventions import Verdict
from genrecon.diagnostics.convergence import ess, r_hat
from genrecon.diagnostics.fit import never_negative
from genrecon.diagnostics.warnings import chain_checks, fit_checks, warnings
from genrecon.engine import blocks
from genrecon.engine.outcome import JobError
from genrecon.engine.pooling import Chains
from genrecon.engine.refining import Pictures
from genrecon.engine.waves import Sampling
from genrecon.samplers.catalogue import SAMPLERS
from genrecon.schema.arrays import Array
from genrecon.schema.request import Refinement, Request
from genrecon.schema.result import Diagnostics, Resolved, Result, Summary


def report(sampling: Sampling, request: Request, verdicts: Sequence[Verdict]) -> Result:
    """`request` is for whole images, of which the sampling may have had the blocks."""
    parts = [sampling.done[first] for first in sorted(sampling.done)]
    chains = Chains(*map(np.concatenate, zip(*(some for some, _ in parts), strict=True)))
    pictures = Pictures(*map(np.concatenate, zip(*(each for _, some in parts for each in some), strict=True)))
    if request.shape != sampling.request.shape:
        chains, pictures = blocks.joined(chains, pictures, request.image_shape, sampling.request.image_shape)
    if not (np.isfinite(pictures.image).all() and np.isfinite(pictures.variance).all()):
        raise JobError(
            "diverged", "The image overflowed; check the scale of the measurements and pixel_range."
        )
    spec, prior, observed = sampling.spec, sampling.prior, sampling.observed
    sampler = SAMPLERS[spec.name](**spec.structure())
    count = len(request.measurements)
    shape, pixel_range = (count, *request.image_shape), observed.pixel_range
    std = pixel_range.half * np.sqrt(pictures.variance)
    # The readings of a uniform image have no black or white to judge, but must give a uniform image.
    ranged = pictures.fits[:, 0] & ~never_negative(pictures.image, pixel_range)
    flat = pictures.image.std(1) < 0.1
    in_range = np.where([verdict.uniform for verdict in verdicts], flat, ranged).tolist()
    rejects = sampler.exact or spec.radius is not None or bool(getattr(spec, "max_step", False))
    diagnostics = [
        Diagnostics(
            estimated_mse=float(np.square(std[image], dtype=np.float64).mean()),
            fits=verdicts[image].fits and in_range[image],
            **_mixing(chains, image, sampler.optimiser),
            acceptance_rate=_number(chains.acceptance[image, status != DIVERGED].mean()) if rejects else None,
            stuck_chains=int((status == STUCK).sum()),
            diverged_chains=int((status == DIVERGED).sum()),
        )
        for image, status in enumerate(chains.status)
    ]
    declared, dtype = sampling.request.noise_std, np.float32
    resolved = Resolved(
        request=request.recipe,
        step_size=[[_number(value) for value in row] for row in chains.step_size],
        noise_std=observed.noise_std(pictures.noise[:, 0].astype(float)).tolist()
        if declared is None
        else [declared] * count,
        refinement=[cast(Refinement, sampling.request.refine)] * count,
        model_hash=prior.model.hash,
        operator_fingerprint=observed.operator.fingerprint,
        device=prior.device.type,
        precision="float32" if sampler.exact else str(prior.dtype).removeprefix("torch."),
    )
    summary = Summary.model_validate(
        {
            "chain_status": [[STATUS[code] for code in row] for row in chains.status],
            "diagnostics": diagnostics,
            "warnings": warnings(
                [*fit_checks(verdicts, in_range), *chain_checks(diagnostics, chains.status, chains.losses)]
            ),
            "resolved": resolved,
        }
    )
    return Result(
        images=pixel_range.pixels(pictures.image).reshape(shape).astype(dtype),
        std=std.reshape(shape).astype(dtype),
        sampler_mean=pixel_range.pixels(pictures.mean).reshape(shape).astype(dtype),
        final_losses=chains.losses[:, :, -1].copy(),
        latents=chains.latents,
        losses=chains.losses,
        decoded=((chains.decoded.clip(-1, 1) + 1) * 127.5)
        .round()
        .astype(np.uint8)
        .reshape(count, -1, *shape[1:]),
        summary=summary,
    )


def _number(value: Array | float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _mixing(chains: Chains, image: int, optimiser: bool) -> dict[str, float | None]:
    """Latent modes can give the same image, so convergence is judged on the loss and the image."""
    used = chains.status[image] == OK
    latents = chains.latents[image, used]
    if optimiser or not used.any() or (latents == latents[:, :1]).all((1, 2)).any():
        return dict.fromkeys(("r_hat", "ess", "image_r_hat", "image_ess"))
    draws = np.concatenate(
        [chains.losses[image, used][None], chains.features[image, used].transpose(2, 0, 1)]
    )
    ratios, sizes = r_hat(draws), ess(draws)
    return {
        "r_hat": _number(ratios[0]),
        "ess": _number(sizes[0]),
        "image_r_hat": _number(np.median(ratios[1:])),
        "image_ess": _number(np.median(sizes[1:])),
    }
