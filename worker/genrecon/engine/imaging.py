"""The stage in image space: runs `solvers.recover` on a job's images, a group at a time."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from genrecon.diagnostics import conventions
from genrecon.diagnostics.conventions import Evidence, Verdict
from genrecon.diagnostics.softness import too_soft
from genrecon.engine import geometry
from genrecon.engine.device import Sizes
from genrecon.engine.image_report import Found, image_report
from genrecon.engine.job import Compute, Job, JobSteps, stream_seed
from genrecon.engine.operators import AS_DECLARED, LIGHT, Description, Operators
from genrecon.engine.tiling import Tiles
from genrecon.priors import adaptation
from genrecon.priors.networks import Denoiser
from genrecon.schema.arrays import Upload
from genrecon.schema.effort import EFFORTS, Effort
from genrecon.schema.manifest import DenoiserSpec, Manifest
from genrecon.schema.request import Request
from genrecon.schema.result import Result
from genrecon.schema.sampler import AnnealedLangevin
from genrecon.schema.sensing import Fourier
from genrecon.solvers.coarse import with_coarse_prior
from genrecon.solvers.readings import interpret, with_noise
from genrecon.solvers.recover import Guess, Readings, Recovered, Settings, recover
from genrecon.solvers.splitting import MOST_DRAWN_AHEAD, MOST_ROUNDS_AHEAD
from genrecon.solvers.steps import Steps, through

# The arrays of an image's size that the solver holds at its largest, in single precision.
LIVE_ARRAYS = 30
# An operator larger than this is not built again under other conventions.
LARGEST_COMPARED = 2**23
# The kinds of operator whose blur may be declared too narrow.
MAY_BLUR = ("convolution", "matrix")
# MRI of a real image gains most from an adapted denoiser, so it gets one by default, unless it has too few
# pixels to pay. A complex image gains next to nothing.
MRI_ADAPTING, LEAST_ADAPTED = 30, 160**2
# Of the draws that give the error bars after a generator's chains.
REFINING_SAMPLER = AnnealedLangevin(steps=6, chains=2)


def _effort(request: Request, manifest: Manifest) -> Effort:
    """A generator's denoiser already knows its narrow kind of image, and an imported one cannot learn."""
    effort, (_, height, width) = EFFORTS[request.effort], request.image_shape
    if manifest.generator is not None or not isinstance(manifest.denoiser, DenoiserSpec):
        return effort._replace(adapting=0)
    real_mri = isinstance(request.sensing, Fourier) and request.sensing.image == "real"
    if request.effort == "normal" and real_mri and height * width >= LEAST_ADAPTED:
        return effort._replace(adapting=MRI_ADAPTING)
    return effort


def _group(request: Request, effort: Effort, sizes: Sizes) -> int:
    """How many images are solved together. A self-calibrated operator or an adapted denoiser suits one."""
    _, height, width = request.image_shape
    if getattr(request.sensing, "coils", None) == "auto" or effort.adapting:
        return 1
    return max(1, min(len(request.measurements), sizes.batch_pixels // (height * width)))


def working_bytes(request: Request, manifest: Manifest, sizes: Sizes) -> int:
    numbers = math.prod(request.image_shape) + int(request.measurements[0].nbytes) // 16
    effort = _effort(request, manifest)
    numbers *= _group(request, effort, sizes)
    noise = min(MOST_DRAWN_AHEAD, MOST_ROUNDS_AHEAD * numbers)
    return 4 * (LIVE_ARRAYS * numbers + noise) + adaptation.BYTES * bool(effort.adapting)


def solve(
    job: Job, request: Request, operators: Operators, sizes: Sizes, start: Result | None = None
) -> JobSteps[Result]:
    """`start` is the result of a generator's chains, if they ran."""
    prior, (channels, height, width), y = job.prior, request.image_shape, request.measurements
    spec = request.sampler if isinstance(request.sampler, AnnealedLangevin) else REFINING_SAMPLER
    learned, effort = prior.model.manifest.channels, _effort(request, prior.model.manifest)
    settings = Settings(
        effort,
        spec.chains,
        spec.steps,
        request.pixel_range if request.gain != "auto" else None,
        fills_range=prior.model.generator is not None,
        rows=sizes.batch_pixels // (height * width),
        corrector=learned if prior.corrector is not None and channels <= learned else 0,
    )
    stepped = start is not None and start.summary.resolved.refinement[0] == "residual"
    estimated = stepped and request.noise == "gaussian"  # by the residual step
    job.work = len(y) * height * width * effort.passes(spec.chains * spec.steps)
    pixels = min(sizes.tile_pixels, sizes.memory // 4 // prior.denoiser.bytes_per_pixel)
    tiles = Tiles(pixels, prior.denoiser.margin)
    group, found = _group(request, effort, sizes), []
    verdicts: list[Verdict] = []
    actual = (yield from geometry.found(request, job.arrays, operators)) if start is None else AS_DECLARED
    for first in range(0, len(y), group):
        some = slice(first, first + group)
        described = Description.of(request, job.arrays, first, actual)
        ready, known = yield from operators.prepared(described)
        readings, calibration = yield from interpret(request, some, ready.operator, ready.to_real, known)
        if start is not None and estimated:
            readings = with_noise(readings, calibration, start.summary.resolved.noise_std[some])
        passes = settings.spent(readings, start is not None).passes(spec.chains * spec.steps)
        read = (1 + ready.operator.is_complex) * tiles.pixels_read(*ready.operator.shape[1:])
        _expect(job, len(y) * read * passes)
        yield None
        random = torch.Generator(prior.device).manual_seed(stream_seed(request, 2, first))
        guess = None if start is None else _guess(start, some, prior.device)
        adapted, on_more = _adaptation(job, effort, first), lambda factor: _expect(job, factor * job.work)
        lights, own = calibration.highlights, settings
        if lights is not None and not settings.fills_range:
            # The scene is brighter than its range, which then only clips the result.
            own = replace(settings, pixel_range=None)
        steps = recover(ready.operator, known, readings, own, random, guess, adapted, on_more)
        if prior.model.generator is None:
            steps = with_coarse_prior(steps, ready.operator, known)
        recovered, scene = (yield from through(steps, tiles)), ready.operator.image_shape
        if lights is not None:
            recovered = lights.restored(recovered, scene, settings.pixel_range is not None)
        recovered = recovered.cropped(scene, request.image_shape)
        if start is None:
            judgements = yield from _judged_readings(
                described, readings._replace(target=recovered.target), operators
            )
            for each, fine in zip(judgements, recovered.explained[:, 0].tolist(), strict=True):
                verdicts.append(each._replace(explained=each.explained and (fine or each.uniform)))
        soft = torch.zeros_like(recovered.explained[:, 0])
        if start is not None and request.sensing.kind in MAY_BLUR and not ready.operator.multiplexes:
            soft = yield from through(_too_soft(request, recovered, random), tiles)
        found.append(Found.of(recovered, calibration, ready, soft))
        del recovered, readings
    heavy = y.shape[0] * math.prod(request.image_shape) > 4 * LIGHT
    result: Result = yield Compute(
        partial(image_report, request, prior, found, verdicts, ready.fingerprint, actual, start), heavy
    )
    return result


def _expect(job: Job, work: float) -> None:
    """The share that is done stays as it is."""
    job.done, job.work = job.done * (work / job.work), work


def _adaptation(job: Job, effort: Effort, image: int) -> adaptation.Adaptation | None:
    prior, network = job.prior, job.prior.model.denoiser
    if not effort.adapting or not isinstance(network, Denoiser):
        return None

    def on_work(pixels: float) -> None:
        job.done += pixels

    seed = stream_seed(job.request, 3, image)
    return adaptation.Adaptation(network, prior.device, prior.dtype, seed, on_work, job.capture)


def _too_soft(request: Request, recovered: Recovered, random: torch.Generator) -> Steps[Tensor]:
    assert request.pixel_range is not None
    low, high = request.pixel_range
    images, std = (2 * each / (high - low) for each in (recovered.image - low, recovered.std))
    return too_soft(images.view(-1, *request.image_shape) - 1, std.square().mean(1), random)


def _guess(start: Result, some: slice, device: torch.device) -> Guess:
    images, std = (torch.tensor(array[some], device=device).flatten(1) for array in (start.images, start.std))
    return Guess(images, std.double().square().mean(1, keepdim=True))


def judged(
    described: Description, own: Evidence, weigh: Callable[[Description], JobSteps[Evidence]]
) -> JobSteps[list[Verdict]]:
    """Compares the evidence for the declared conventions with that for the usual other ones."""
    rivals, small = {}, described.size <= LARGEST_COMPARED and described.readings is None
    if small and (decoy := conventions.decoy(described.sensing, described.shape, described.m)):
        own = conventions.against_decoy(
            own, (yield from weigh(replace(described, sensing=decoy))), described.m
        )
    if small and own.doubtful.any():
        for name, sensing in conventions.alternatives(
            described.sensing, described.shape, bool(own.unexplained.any())
        ):
            rivals[name] = yield from weigh(replace(described, sensing=sensing))
    return conventions.verdicts(own, rivals)


def judged_by_spectrum(
    request: Request, arrays: tuple[Upload, ...], operators: Operators
) -> JobSteps[list[Verdict]]:
    described = Description.of(request, arrays)
    ready, known = yield from operators.prepared(described)
    readings, _ = yield from interpret(request, slice(None), ready.operator, ready.to_real, known)
    return (yield from _judged_readings(described, readings, operators))


def _judged_readings(
    described: Description, readings: Readings, operators: Operators
) -> JobSteps[list[Verdict]]:
    def weigh(other: Description) -> JobSteps[Evidence]:
        ready, known = yield from operators.prepared(other)
        if ready.baseline is None:
            ready.baseline = yield from conventions.log_misfit(ready.operator, known, known.examples)
        noise = readings.variance.total.nan_to_num(0)
        return (
            yield from conventions.spectral(ready.operator, known, ready.baseline, readings.target, noise)
        )

    return (yield from judged(described, (yield from weigh(described)), weigh))
