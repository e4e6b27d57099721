"""Moves jobs from request to result a short turn at a time, and shares the device between owners."""

import logging
import math
import time
import uuid
import weakref
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

import torch

from genrecon.engine import pipeline
from genrecon.engine.cache import Cache
from genrecon.engine.device import (
    Sizes,
    bound_fft_plans,
    choose_device,
    is_out_of_memory,
    prepare,
    require_alive,
)
from genrecon.engine.graphs import CudaCapture, Graphs
from genrecon.engine.image_lanes import ImageLane, ImageLanes
from genrecon.engine.job import Compute, Job, Sample
from genrecon.engine.latent import LatentLanes
from genrecon.engine.operators import Operators
from genrecon.engine.outcome import JobError, Outcome, Progress
from genrecon.engine.schedule import TURN, FairShare
from genrecon.engine.threads import OwnerThreads, on_a_thread
from genrecon.inverse.prior import Prior
from genrecon.priors.generator import fast_dtype
from genrecon.priors.registry import Registry
from genrecon.schema.arrays import Upload
from genrecon.schema.base import InputError
from genrecon.schema.request import Request
from genrecon.schema.result import Result
from genrecon.solvers.steps import Call

log = logging.getLogger(__name__)


class Engine:
    """Use it from one thread; only `pulse` may be read from another.

    `rows` is the most chains in one batch, and `memory` the bytes that admitted jobs may hold. `dtype` is
    the networks' precision outside accept steps, by default the fastest that the device has.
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
        # A model's kernels can take longer to compile than a lease lasts, so each counts as a sign of work.
        beat = weakref.WeakMethod(self._beat)
        prepare(self.device, lambda: (alive := beat()) and alive())
        self.registry = registry or Registry()
        self.sizes = Sizes.of(self.device, rows, memory)
        graphs = Graphs(CudaCapture(), self.sizes.memory // 4) if self.device.type == "cuda" else None
        self._dtype = dtype or fast_dtype(self.device)
        self._operators = Operators(self.device, self.sizes.memory // 4)
        self._priors = Cache[Prior](max(self.sizes.memory // 4, 2**28))
        self._threads = OwnerThreads()
        self._latent = LatentLanes(self.sizes, graphs, self._attempt, self._resume)
        self._images = ImageLanes(self.sizes, graphs, self._attempt, self._resume)
        self._owners, self._lanes = FairShare[str](), FairShare[Hashable]()
        self._jobs: dict[str, Job] = {}
        self._held = 0
        self._last_turn = TURN
        self._later: dict[Future[Any], Job] = {}
        self._outcomes: list[Outcome] = []
        self._pulse = time.monotonic()

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._outcomes)

    @property
    def graphs(self) -> Graphs | None:
        return self._latent.graphs

    @graphs.setter
    def graphs(self, graphs: Graphs | None) -> None:
        self._latent.graphs = self._images.graphs = graphs

    @property
    def denoising_seconds(self) -> float:
        """The time so far in the networks of the solver in image space, on a CPU."""
        return self._images.denoising_seconds

    @property
    def rows(self) -> int:
        return self._latent.rows

    @property
    def fill(self) -> float:
        return self._latent.fill

    @property
    def chain_steps(self) -> int:
        return self._latent.chain_steps

    @property
    def pulse(self) -> float:
        """When the engine last showed a sign of work."""
        return max([self._pulse, *(job.prior.pulse for job in list(self._jobs.values()))])

    @property
    def memory(self) -> int:
        return self.sizes.memory

    def bytes_for(self, request: Request) -> int:
        """What a job would hold at its largest; 0 if it is invalid, which `submit` then reports."""
        try:
            manifest = self.registry.manifest(request.model)
            return pipeline.held_bytes(request.resolved(manifest), manifest, self.sizes)
        except InputError:
            return 0

    def has_memory(self) -> bool:
        return self._held < self.sizes.memory

    def warm(self, name: str) -> Prior:
        """Puts a model on the device. The ones used longest ago make room."""
        key = name, self.registry.manifest(name).hash
        return self._priors.get(key, lambda: Prior(self.registry.load(*key), self.device, self._dtype))

    def submit(self, key: str, request: Request, *arrays: Upload, owner: str = "") -> None:
        """Accepts a job. Its one outcome, good or bad, comes from `advance`."""
        self.cancel(key)
        self._beat()
        try:
            prior = self.warm(request.model)
            request = request.resolved(prior.model.manifest)
            request.check(prior.model.manifest)
            nbytes = pipeline.held_bytes(request, prior.model.manifest, self.sizes)
        except Exception as error:
            self._outcomes.append(Outcome(key, error=self._explain(error)))
            return
        capture = partial(self.graphs.own, "adaptation", self.device) if self.graphs else None
        job = self._jobs[key] = Job(key, owner, request.seeded(), arrays, prior, nbytes, capture)
        job.steps = pipeline.solve(job, self._operators, self.sizes)
        if self.device.type == "cpu" and math.prod(request.image_shape[1:]) > self.sizes.tile_pixels:
            job.steps = on_a_thread(job.steps)
        self._held += nbytes
        if self._held + self._operators.nbytes > self.memory:
            self._operators.clear()
        self._resume(job, None)

    def cancel(self, key: str) -> None:
        self._outcomes = [outcome for outcome in self._outcomes if outcome.key != key]
        if key in self._jobs:
            self._forget(self._jobs[key])

    @torch.no_grad()
    def advance(self) -> list[Outcome]:
        """Does one short turn of work, and returns the jobs that have ended."""
        self._beat()
        if self._later and len(self._later) == len(self._jobs) and not self._outcomes:
            wait(self._later, 0.02, FIRST_COMPLETED)
        for future in [future for future in self._later if future.done()]:
            self._attempt([self._later[future]], partial(self._collect, future))
        if self.graphs is not None and not self._later:
            bound_fft_plans(self.device, self.graphs.clear)
        self._turn()
        if not self._jobs:
            self._lanes.keep(())
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def progress(self) -> dict[str, Progress]:
        losses, samplings = self._latent.losses(), self._latent.samplings
        return {
            key: Progress(pipeline.fraction(job, samplings.get(job)), losses.get(job))
            for key, job in self._jobs.items()
        }

    def reconstruct(
        self,
        request: Request,
        *arrays: Upload,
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
        self._threads.close()

    def _beat(self) -> None:
        self._pulse = time.monotonic()

    def _turn(self) -> None:
        """Owners share the device's time equally, and so do each owner's lanes."""
        running = self._images.lanes(self._jobs.values())
        lanes = self._latent.lanes()
        lanes.update({lane: {job.owner for job in jobs} for lane, jobs in running.items()})
        owners = sorted(set().union(*lanes.values()))
        self._owners.keep(owners, self._last_turn)
        self._lanes.keep(lanes)
        if not lanes:
            return
        start, owner = time.monotonic(), self._owners.next(owners)
        lane = self._lanes.next(lane for lane, present in lanes.items() if owner in present)
        shares = (
            self._images.turn(running[lane], owner)
            if isinstance(lane, ImageLane)
            else self._latent.turn(lane, owner)
        )
        require_alive(self.device)  # Waits for the device, so that its time is counted.
        seconds = self._last_turn = time.monotonic() - start
        self._lanes.charge(lane, seconds)
        for name, share in shares.items():
            self._owners.charge(name, seconds * share / shares.total())

    def _collect(self, future: Future[Any]) -> None:
        self._resume(self._later.pop(future), future.result())

    @torch.no_grad()
    def _resume(self, job: Job, answer: Any) -> None:
        """Runs a job up to its next pause, and hands what it then asks for to whoever serves that."""
        try:
            asked = job.steps.send(answer)
            # On a CPU, a second thread only takes cores from the batch, so light work is done in turn.
            while isinstance(asked, Compute) and not (asked.heavy or self.device.type == "cuda"):
                asked = job.steps.send(asked.function())
            job.asked = asked
            if isinstance(asked, Compute):
                self._later[self._threads.submit(job.owner, asked.function)] = job
            elif isinstance(asked, Sample):
                self._latent.enter(job, asked)
            elif isinstance(asked, Call):
                self._images.enter(job, asked)
        except StopIteration as end:
            self._end(job, Outcome(job.key, end.value))
        except Exception as error:
            self._end(job, Outcome(job.key, error=self._explain(error)))

    def _attempt(self, jobs: Sequence[Job], work: Callable[[], object], rows: int | None = None) -> bool:
        """Does work for these jobs. If it fails they try again, apart or in less memory, or fail.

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
            self._latent.rows = max(1, rows // 2)
            log.warning("Out of memory with %d chains in a batch; trying %d", rows, self.rows)
        for job in jobs:
            if smaller or len(jobs) > 1:
                job.alone = job.alone or not smaller
                if isinstance(job.asked, Sample):
                    self._latent.withdraw(job)
                    self._latent.enter(job, job.asked)
            else:
                self._end(job, Outcome(job.key, error=failure))
        return False

    def _explain(self, error: Exception) -> JobError:
        require_alive(self.device)
        if isinstance(error, JobError):
            return JobError(error.code, str(error))  # Without the traceback, which holds the job's tensors.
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

    def _end(self, job: Job, outcome: Outcome) -> None:
        self._forget(job)
        self._outcomes.append(outcome)

    def _forget(self, job: Job) -> None:
        self._latent.withdraw(job)
        self._images.withdraw(job)
        for future in [future for future, asker in self._later.items() if asker is job]:
            self._threads.cancel(future)
            del self._later[future]
        job.steps.close()
        job.asked, job.ended = None, True
        self._held -= job.nbytes
        del self._jobs[job.key]
        if not self._jobs:
            # Whatever crowded the device has gone.
            self._latent.rows = self.sizes.rows
