"""Moves jobs through preparation, sampling, refinement and reporting, a short turn at a time."""

import logging
import math
import os
import time
import uuid
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import torch

from genrecon.engine import finish
from genrecon.engine.batch import Batch
from genrecon.engine.device import Sizes, choose_device, is_out_of_memory, prepare, require_alive
from genrecon.engine.finish import Finishing
from genrecon.engine.graphs import CudaCapture, Graphs
from genrecon.engine.harvest import harvest
from genrecon.engine.job import Job, Part
from genrecon.engine.operators import OperatorCache
from genrecon.engine.outcome import JobError, Outcome, Progress
from genrecon.engine.report import report
from genrecon.engine.schedule import choose
from genrecon.inverse.observed import Observed, PixelRange, observe
from genrecon.inverse.prior import Prior
from genrecon.priors.generator import fast_dtype
from genrecon.priors.registry import Registry
from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError
from genrecon.schema.limits import matrix_entries
from genrecon.schema.request import Request
from genrecon.schema.result import Result

# On a CPU, a second thread only takes cores from the batch, so small operators are factored in turn.
SMALL_OPERATOR = 2**18

log = logging.getLogger(__name__)


class Engine:
    """Use it from one thread; only `pulse` may be read from another.

    `rows` is the most chains in one batch, and `memory` the bytes that admitted jobs may hold. `dtype` is
    the generator's precision outside accept steps, by default the fastest that the device has.
    """

    def __init__(
        self,
        registry: Registry | None = None,
        device: str = "auto",
        rows: int | None = None,
        memory: int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.device = choose_device(device)
        prepare(self.device)
        self.registry = registry or Registry()
        self.sizes = Sizes.of(self.device, rows, memory)
        self.rows = self.sizes.rows
        self.graphs = Graphs(CudaCapture()) if self.device.type == "cuda" else None
        self.chain_steps = 0
        self.fill = 0.0
        self._dtype = dtype or fast_dtype(self.device)
        self._operators = OperatorCache(self.device, self.sizes.memory // 4)
        self._threads = ThreadPoolExecutor(max(2, min(8, (os.cpu_count() or 1) // 2)), "genrecon")
        self._priors: dict[str, Prior] = {}
        self._jobs: dict[str, Job] = {}
        self._held = 0
        self._later: dict[Future[Any], tuple[Job, Callable[[Job, Any], None]]] = {}
        self._batches: dict[Hashable, Batch] = {}
        self._finishing: list[Finishing] = []
        self._outcomes: list[Outcome] = []
        self._refining_seconds = 0.0
        self._pulse = time.monotonic()

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._outcomes)

    @property
    def pulse(self) -> float:
        """When the engine last showed a sign of work."""
        return max([self._pulse, *(prior.pulse for prior in list(self._priors.values()))])

    def has_memory(self) -> bool:
        return self._held < self.sizes.memory

    def warm(self, name: str) -> Prior:
        """Puts a model on the device, where it stays."""
        model = self.registry.load(name)
        if name not in self._priors or self._priors[name].model is not model:
            self._priors[name] = Prior(model, self.device, self._dtype)
        return self._priors[name]

    def submit(self, key: str, request: Request, *arrays: Array, owner: str = "") -> None:
        """Accepts a job. Its one outcome, good or bad, comes from `advance`."""
        self.cancel(key)
        self._pulse = time.monotonic()
        try:
            prior = self.warm(request.model)
            request = request.resolved(prior.model.manifest)
            request.check(prior.model.manifest)
        except Exception as error:
            self._outcomes.append(Outcome(key, error=self._explain(error)))
            return
        job = self._jobs[key] = Job(key, request.seeded(), arrays, prior, self.sizes.wave)
        self._held += job.nbytes
        self._prepare(job)

    def cancel(self, key: str) -> None:
        self._outcomes = [outcome for outcome in self._outcomes if outcome.key != key]
        if key in self._jobs:
            self._forget(self._jobs[key])

    def advance(self) -> list[Outcome]:
        """Does one short turn of work, and returns the jobs that have ended."""
        start = self._pulse = time.monotonic()
        if self._later and not (self._batches or self._finishing or self._outcomes):
            wait(self._later, 0.02, FIRST_COMPLETED)
        self._collect()
        # Batches and refinement share the device's time equally, so a costly one cannot hold up the rest.
        batch = min(self._batches.values(), key=lambda each: each.seconds, default=None)
        with torch.no_grad():
            if self._finishing and (batch is None or self._refining_seconds <= batch.seconds):
                self._refine()
                self._refining_seconds += time.monotonic() - start
            elif batch is not None:
                if not self._finishing:
                    self._refining_seconds = batch.seconds
                self._sample(batch)
                batch.seconds += time.monotonic() - start
        self._collect()
        self.fill = self.fill if self._batches else 0.0
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def progress(self) -> dict[str, Progress]:
        lowest: dict[Job, float] = {}
        for batch in self._batches.values():
            for wave, losses in batch.losses().items():
                observed = wave.job.observed
                loss = float(losses.nan_to_num(math.inf, math.inf).min()) * observed.unit**2
                loss += observed.outside[wave.part.images].min()
                if loss < lowest.get(wave.job, math.inf):
                    lowest[wave.job] = float(loss)
        return {key: Progress(job.fraction, lowest.get(job)) for key, job in self._jobs.items()}

    def reconstruct(
        self,
        request: Request,
        *arrays: Array,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Result:
        """Runs one job to its end. Raises `InputError` or `JobError` if it fails."""
        key = uuid.uuid4().hex
        others: list[Outcome] = []
        self.submit(key, request, *arrays)
        try:
            while not any(outcome.key == key for outcome in others):
                others += self.advance()
                if on_progress is not None:
                    on_progress(self.progress().get(key, Progress(1.0)))
            _, result, error = next(outcome for outcome in others if outcome.key == key)
        finally:
            self._outcomes += others
            self.cancel(key)
        if error is not None:
            raise InputError(str(error)) if error.code == "invalid" else error
        assert result is not None
        return result

    def close(self) -> None:
        for job in list(self._jobs.values()):
            self._forget(job)
        self._threads.shutdown(cancel_futures=True)

    def _defer(
        self, job: Job, work: Callable[[], Any], then: Callable[[Job, Any], None], heavy: bool
    ) -> None:
        """Host work goes to a thread where that lets the device carry on meanwhile."""
        if heavy or self.device.type == "cuda":
            self._later[self._threads.submit(work)] = job, then
        else:
            self._attempt([job], lambda: then(job, work()))

    def _collect(self) -> None:
        for future in [future for future in self._later if future.done()]:
            if future in self._later:
                job, then = self._later.pop(future)
                self._attempt([job], lambda: then(job, future.result()))  # noqa: B023

    def _prepare(self, job: Job) -> None:
        request, manifest = job.request, job.prior.manifest
        m = request.measurements.shape[1]

        def work() -> Observed:
            operator = self._operators.get(request.sensing, manifest.shape, m, *job.arrays)
            pixel_range = PixelRange(*request.pixel_range)
            return observe(operator, request.measurements, pixel_range, request.noise_std, self.device)

        heavy = matrix_entries(request) > SMALL_OPERATOR
        self._defer(job, work, self._enter, heavy)

    def _enter(self, job: Job, observed: Observed) -> None:
        job.observed = observed
        job.divide()
        spec = job.request.sampler
        key = (job.prior, spec.name, *spec.structure().values(), job.alone and job)
        if key not in self._batches:
            now = min((batch.seconds for batch in self._batches.values()), default=self._refining_seconds)
            self._batches[key] = Batch(job, self.sizes.chunk, self.graphs)
            self._batches[key].seconds = now
        self._batches[key].waiting += [wave for part in job.parts for wave in part.waves]

    def _sample(self, batch: Batch) -> None:
        chosen = choose(batch.waiting, self.rows, batch.turn)
        jobs = list(dict.fromkeys(wave.job for wave in chosen))
        batch.turn += 1
        self.fill = sum(wave.rows for wave in chosen) / self.sizes.rows
        before = sum(job.chain_steps for job in jobs)
        if not self._attempt(jobs, partial(batch.advance, chosen), sum(wave.rows for wave in chosen)):
            return
        self.chain_steps += sum(job.chain_steps for job in jobs) - before
        for part in dict.fromkeys(wave.part for wave in chosen if wave.ended):
            if part.waves and all(wave.ended for wave in part.waves):
                self._attempt([part.job], partial(self._harvest, part, batch.sampler.optimiser))
        self._drop_idle_batches()

    def _harvest(self, part: Part, optimiser: bool) -> None:
        self._finishing.append(Finishing(part, *harvest(part, optimiser)))
        part.waves = []

    def _refine(self) -> None:
        chosen = finish.next_slice(self._finishing, self.sizes.refined_pixels * self.rows // self.sizes.rows)
        jobs = list(dict.fromkeys(each.job for each, _ in chosen))
        several = sum(images.stop - images.start for _, images in chosen) > 1
        if not self._attempt(jobs, partial(finish.refine, chosen), self.rows if several else None):
            return
        for each, _ in chosen:
            job = each.job
            if each.refined == each.part.count:
                self._finishing.remove(each)
                job.done[each.part.images.start] = each.chains, each.pictures
                if len(job.done) == len(job.parts):
                    parts = [job.done[first] for first in sorted(job.done)]
                    self._defer(job, partial(report, job, parts), self._succeed, heavy=job.images > 64)

    def _succeed(self, job: Job, result: Result) -> None:
        self._forget(job)
        self._outcomes.append(Outcome(job.key, result))

    def _attempt(self, jobs: Sequence[Job], work: Callable[[], object], rows: int | None = None) -> bool:
        """Does work for these jobs. If it fails they start again, apart or in less memory, or fail.

        `rows` is the size of batch that the work's memory grows with, if it does.
        """
        try:
            work()
        except Exception as error:
            failure = self._explain(error)
        else:
            return True
        smaller = failure.code == "out_of_memory" and rows is not None and rows > 1
        if smaller:
            assert rows is not None
            self.rows = max(1, rows // 2)
            log.warning("Out of memory with %d chains in a batch; trying %d", rows, self.rows)
        for job in jobs:
            if smaller or len(jobs) > 1:
                self._withdraw(job)
                job.alone, job.wave_rows = job.alone or not smaller, min(job.wave_rows, self.rows)
                self._enter(job, job.observed)
            else:
                self._forget(job)
                self._outcomes.append(Outcome(job.key, error=failure))
        return False

    def _explain(self, error: Exception) -> JobError:
        require_alive(self.device)
        if isinstance(error, JobError):
            return error
        if isinstance(error, InputError):
            return JobError("invalid", str(error))
        if is_out_of_memory(error):
            self._operators.clear()
            if self.graphs is not None:
                self.graphs.clear()
            return JobError(
                "out_of_memory", "The worker ran out of memory; send fewer measurements, chains or draws."
            )
        log.error("A job crashed", exc_info=error)
        return JobError("crashed", f"{type(error).__name__}: {str(error)[:500]}")

    def _withdraw(self, job: Job) -> None:
        for batch in self._batches.values():
            batch.remove(job)
        self._drop_idle_batches()
        self._finishing = [each for each in self._finishing if each.job is not job]
        for future in [future for future, (owner, _) in self._later.items() if owner is job]:
            future.cancel()
            del self._later[future]
        job.release()

    def _forget(self, job: Job) -> None:
        self._withdraw(job)
        self._held -= job.nbytes
        del self._jobs[job.key]
        if not self._jobs:
            # Whatever crowded the device has gone.
            self.rows = self.sizes.rows

    def _drop_idle_batches(self) -> None:
        self._batches = {key: batch for key, batch in self._batches.items() if batch.waiting}
