"""The stages of one job.

Under a generator: latent chains, then refinement. With a denoiser alone: `imaging`.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from genrecon.diagnostics import conventions
from genrecon.diagnostics.conventions import Evidence, Verdict
from genrecon.diagnostics.warnings import reading_checks, warnings
from genrecon.engine import blocks, geometry, imaging
from genrecon.engine.device import Sizes
from genrecon.engine.job import Compute, Job, JobSteps, Sample
from genrecon.engine.operators import LIGHT, Description, Operators
from genrecon.engine.report import report
from genrecon.engine.waves import Sampling
from genrecon.inverse.factored import Factored
from genrecon.inverse.marginal import DECISIVE, marginal
from genrecon.inverse.observed import Observed, observe
from genrecon.inverse.prior import Prior
from genrecon.operators.base import padded_shape
from genrecon.operators.radon import matrix_bytes
from genrecon.schema import limits
from genrecon.schema.arrays import Array
from genrecon.schema.manifest import Manifest
from genrecon.schema.request import Request
from genrecon.schema.result import Result
from genrecon.schema.sampler import AnnealedLangevin
from genrecon.schema.sensing import padded
from genrecon.solvers.readings import interpret
from genrecon.solvers.refine import method

# An unknown gain is first overestimated by this much, so that the trial image's white is not clipped.
HEADROOM = 1.6
# How many times the solver's own memory it takes with these operators, and what the denoiser takes a pixel.
SCRATCH, ACTIVATION_BYTES = {"convolution": 2.5, "fourier": 2.5, "radon": 1.8}, 600


def solve(job: Job, operators: Operators, sizes: Sizes) -> JobSteps[Result]:
    request = job.request
    if isinstance(request.sampler, AnnealedLangevin):
        return (yield from imaging.solve(job, request, operators, sizes))
    offsets = np.full(len(request.measurements), request.offset if isinstance(request.offset, float) else 0.0)
    if request.offset == "auto":
        ready, known = yield from operators.prepared(Description.of(request, job.arrays))
        offsets = (yield from interpret(request, slice(None), ready.operator, ready.to_real, known))[1].offset
    plain = request.model_copy(
        update={"measurements": request.measurements - offsets[:, None], "offset": 0.0}
    )
    if request.gain == "auto":
        plain = plain.model_copy(update={"gain": (yield from _gain(job, plain, operators, sizes))})
    result = yield from _generated(job, plain, operators, sizes)
    return _as_asked(result, request, offsets, job.prior)


def _as_asked(result: Result, request: Request, offsets: Array, prior: Prior) -> Result:
    summary, none = result.summary, 0 * offsets
    more = warnings(reading_checks(request, none, none, gain_is_known=prior.moments.steady_white))
    gain = summary.resolved.request.gain or 1.0
    resolved = summary.resolved.model_copy(
        update={"request": request.recipe, "offset": offsets.tolist(), "gain": [gain] * len(offsets)}
    )
    summary = summary.model_copy(update={"resolved": resolved, "warnings": [*summary.warnings, *more]})
    return replace(result, summary=summary)


def _gain(job: Job, request: Request, operators: Operators, sizes: Sizes) -> JobSteps[float]:
    """Matches the power of y to that of the generator's images, and then a trial image's white to theirs."""
    prior, request = job.prior, request.model_copy(update={"measurements": request.measurements[:4]})
    inner = _for_generator(request, prior)
    factored = yield from operators.factored(Description.of(inner, job.arrays))
    observed = observe(factored, inner, prior.device)
    powers = [
        ((each - observed.blank).square() / observed.noise_shape).mean()
        for each in (observed.target, factored.basis.forward(prior.bank[1]))
    ]
    first = HEADROOM * float((powers[0] / powers[1]).sqrt()) or 1.0
    trial = yield from _generated(job, request.model_copy(update={"gain": first}), operators, sizes)
    wanted = observed.pixel_range.centre + observed.pixel_range.half * float(prior.moments.whites[1])
    found = float(np.median(np.quantile(trial.images.reshape(len(trial.images), -1), 0.99, axis=1)))
    return first * found / wanted if found > 0 and wanted > 0 else first


def _for_generator(request: Request, prior: Prior) -> Request:
    own = prior.manifest.shape
    return request if request.shape == own else blocks.for_each_block(request, own)


def _generated(job: Job, request: Request, operators: Operators, sizes: Sizes) -> JobSteps[Result]:
    prior, inner = job.prior, _for_generator(request, job.prior)
    described, whole = Description.of(inner, job.arrays), inner is request
    heavy = inner.measurements.size > LIGHT or len(inner.measurements) > 64
    factored = yield from operators.factored(described)
    observed, own = yield Compute(partial(_observed, factored, inner, prior), heavy)

    def weigh(other: Description) -> JobSteps[Evidence]:
        rival = yield from operators.factored(other)
        evidence: Evidence = (yield Compute(partial(_observed, rival, inner, prior), heavy))[1]
        return evidence

    verdicts = [Verdict()] * len(request.measurements)
    if whole:
        verdicts = yield from imaging.judged(described, own, weigh)
    # A wrong seed or order of these can keep the coarse shapes, which are all that the generator's fit knows.
    if not whole or request.sensing.kind in ("mask", "hadamard"):
        more = yield from imaging.judged_by_spectrum(request, job.arrays, operators)
        verdicts = [other if each == Verdict() else each for each, other in zip(verdicts, more, strict=True)]
    how = method(request, prior, whole and factored.incoherent)
    first = how if how != "admm" else "residual" if whole else "none"
    sampling: Sampling = yield Sample(inner.model_copy(update={"refine": first}), observed)
    result: Result = yield Compute(partial(report, sampling, request, verdicts), heavy)
    del sampling
    if how == "admm":
        result = yield from imaging.solve(job, request, operators, sizes, result)
    return result


def _observed(factored: Factored, request: Request, prior: Prior) -> tuple[Observed, Evidence]:
    observed = observe(factored, request, prior.device)
    found = marginal(observed, prior)
    evidence = conventions.under_generator(found, observed.noise.nan_to_num(0) * bool(request.noise_std))
    return observed.with_estimate(found.noise, found.support > DECISIVE), evidence


def fraction(job: Job, sampling: Sampling | None) -> float:
    """How much of a job is done. Beside latent chains, the solver in image space counts as a fifth."""
    solved = min(0.99, job.done / job.work)  # The result is still to be made.
    if isinstance(job.request.sampler, AnnealedLangevin):
        return solved
    job.sampled = max(job.sampled, sampling.fraction if sampling else 0.0)
    return 0.8 * job.sampled + 0.2 * solved


def held_bytes(request: Request, manifest: Manifest, sizes: Sizes) -> int:
    """What a resolved request holds at its largest, apart from its rows of the latent batch.

    The factors are fitted to peaks measured on a CPU: see `benchmarks.sharing`.
    """
    result, entries = limits.result_bytes(request, manifest), limits.matrix_entries(request)
    matrix = 16 * entries
    if request.shape == manifest.shape and not isinstance(request.sampler, AnnealedLangevin):
        m, n = request.measurements.shape[1], manifest.generated.pixels
        matrix = entries * (32 * n + 24 * min(m, n)) // n  # with its factors and LAPACK's workspace
    sides = padded_shape(request.image_shape, geometry.widest_margins(request))[1:]
    factor = SCRATCH.get(request.sensing.kind, 1.0) * math.prod(sides) / math.prod(request.image_shape[1:])
    if request.sensing.kind == "hadamard" and request.sensing.block is None:
        factor = math.prod(map(padded, sides)) / math.prod(sides)
    if request.sensing.kind == "radon":
        # On the device, and on the host while it is built.
        matrix += matrix_bytes(math.prod(sides), len(request.sensing.angles), sizes.device) * 9 // 4
    activations = ACTIVATION_BYTES * min(len(request.measurements) * math.prod(sides), sizes.tile_pixels)
    working = round(factor * imaging.working_bytes(request, manifest, sizes)) + activations
    return matrix + max(3 * result, result // 2 + working)
