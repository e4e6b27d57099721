"""The work that jobs in image space share: passes of the networks, and whole calls of the solver."""

import math
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from genrecon.engine.calls import Offer, Team, parted, stacked
from genrecon.engine.device import Sizes
from genrecon.engine.graphs import Graphs
from genrecon.engine.job import Attempt, Job
from genrecon.engine.schedule import TURN, Claim, choose
from genrecon.inverse.prior import Prior
from genrecon.solvers.steps import Call, Pass, Steps, run, through

# A job waits for others that are at most this many calls behind it, so that they go on together.
CATCH_UP = 10


class ImageLane(NamedTuple):
    """Jobs whose passes can share a batch."""

    prior: Prior
    shape: object
    alone: object


class ImageLanes:
    """`resume` gives a job the answer to what it asked, and runs it up to its next pause."""

    def __init__(
        self, sizes: Sizes, graphs: Graphs | None, attempt: Attempt, resume: Callable[[Job, Any], None]
    ) -> None:
        self._sizes, self.graphs, self._attempt, self._resume = sizes, graphs, attempt, resume
        self.denoising_seconds = 0.0
        self._turns = 0
        self._offers: dict[Job, Offer] = {}  # each job's last
        self._trails: dict[Job, list[int]] = {}  # the hashes of the keys of its last few
        self._teams: dict[Job, Team] = {}

    def enter(self, job: Job, asked: Call) -> None:
        offer = self._offers[job] = Offer.of(asked)
        self._trails[job] = [*self._trails.get(job, [])[-CATCH_UP:], hash(offer.key)]

    def withdraw(self, job: Job) -> None:
        for each in (self._offers, self._trails, self._teams):
            each.pop(job, None)

    def lanes(self, jobs: Iterable[Job]) -> dict[ImageLane, list[Job]]:
        lanes: defaultdict[ImageLane, list[Job]] = defaultdict(list)
        for job in filter(_is_ready, jobs):
            lanes[ImageLane(job.prior, job.request.shape, job.alone and job)].append(job)
        return lanes

    def turn(self, waiting: list[Job], owner: str) -> Counter[str]:
        """Returns each owner's share of the work."""
        chosen = choose(waiting, _claim, self._sizes.batch_pixels, owner, self._turns)
        self._turns += 1
        shares, end = Counter(job.owner for job in chosen), time.monotonic() + TURN
        while chosen and time.monotonic() < end:
            self._step(chosen)
            chosen = [job for job in chosen if _is_ready(job) and not job.alone]
        return shares

    def _step(self, chosen: list[Job]) -> None:
        """Whatever comes before a pass is done first, so that all reach the denoiser together."""
        runners = dict.fromkeys(self._teams.get(job, job) for job in chosen)
        if paused := [each for each in runners if each.asked is None]:
            for each in paused:
                self._send(each, None)
        elif due := self._due(chosen):
            for jobs in due:
                self._attempt(jobs, partial(self._call, jobs))
        else:
            batches: defaultdict[Hashable, dict[Job | Team, Pass]] = defaultdict(dict)
            for each in runners:
                if isinstance(asked := each.asked, Pass):
                    batches[asked.network, asked.planes.shape[1:]][each] = asked
            for batch in batches.values():
                self._try(batch, partial(self._denoise, chosen[0].prior, batch))

    def _due(self, chosen: list[Job]) -> list[list[Job]]:
        """The calls that begin now. The job that has done least never waits."""
        groups: defaultdict[Hashable, list[Job]] = defaultdict(list)
        for job in chosen:
            if isinstance(job.asked, Call) and job not in self._teams:
                groups[self._offers[job].key].append(job)
        behind: dict[int, float] = {}
        for job in sorted(self._trails.keys() & chosen, key=_progress, reverse=True):
            behind[self._trails[job][-1]] = _progress(job)

        def waits(jobs: list[Job]) -> bool:
            last = min(jobs, key=_progress)
            return any(behind.get(mark, math.inf) < _progress(last) for mark in self._trails[last])

        return [jobs for jobs in groups.values() if not waits(jobs)]

    def _call(self, jobs: list[Job]) -> None:
        offers = {job: self._offers[job] for job in jobs}
        if (replayed := self._replayed(jobs[0], list(offers.values()))) is not None:
            result, pixels = replayed
            for job, offer in offers.items():
                job.done += pixels * offer.rows
            for job, part in zip(jobs, parted(result, [each.rows for each in offers.values()]), strict=True):
                self._answer(job, part)
        elif len(jobs) == 1:
            self._answer(jobs[0], None)
        else:
            self._teams.update(dict.fromkeys(jobs, Team(offers)))

    def _replayed(self, job: Job, offers: list[Offer]) -> tuple[Any, float] | None:
        """The joint result, and how many pixels the networks passed over for each row."""
        if self.graphs is None:
            return None
        prior, (_, height, width) = job.prior, job.request.image_shape
        denoiser = prior.denoiser if prior.model.denoiser else None

        def whole(*tensors: Tensor) -> tuple[Any, float]:
            pixels = []

            def counted(asked: Pass) -> Steps[Tensor]:
                pixels.append(_pixels(asked))
                output: Tensor = yield asked
                return output

            steps = through(offers[0].with_tensors(tensors).steps(), counted)
            return run(steps, denoiser, prior.corrector), sum(pixels) / len(tensors[0])

        kind, rows = (weakref.ref(prior), offers[0].key), sum(offer.rows for offer in offers)
        replayed: tuple[Any, float] | None = self.graphs.repeat(
            kind, rows, height * width, whole, partial(stacked, offers)
        )
        return replayed

    def _denoise(self, prior: Prior, batch: Mapping[Job | Team, Pass]) -> None:
        start, passes = time.monotonic(), list(batch.values())
        given = torch.cat([each.planes for each in passes]), torch.cat([each.conditions for each in passes])
        network, whole = passes[0].chosen(prior.denoiser, prior.corrector), None
        assert network is not None
        if self.graphs is not None:
            kind = weakref.ref(network), given[0].shape[1:]
            whole = self.graphs.repeat(kind, len(given[0]), given[0][0, 0].numel(), network, lambda: given)
        outputs = (network(*given) if whole is None else whole).split([len(each.planes) for each in passes])
        self.denoising_seconds += time.monotonic() - start
        for (each, asked), output in zip(batch.items(), outputs, strict=True):
            rows = each.rows if isinstance(each, Team) else {each: 1}
            share = _pixels(asked) / sum(rows.values())
            for job, count in rows.items():
                job.done += share * count
            self._send(each, output)

    def _send(self, runner: Job | Team, answer: Tensor | None) -> None:
        if isinstance(runner, Job):
            self._resume(runner, answer)
        else:
            self._try([runner], partial(self._advance, runner, answer))

    def _advance(self, team: Team, answer: Tensor | None) -> None:
        try:
            asked = team.steps.send(answer)
            team.asked = None if isinstance(asked, Call) else asked
        except StopIteration as end:
            for job, part in zip(team.rows, parted(end.value, list(team.rows.values())), strict=True):
                if self._teams.pop(job, None):
                    self._answer(job, part)

    def _answer(self, job: Job, result: object) -> None:
        del self._offers[job]
        self._resume(job, result)

    def _try(self, runners: Iterable[Job | Team], work: Callable[[], None]) -> None:
        """After a failure, a team's jobs make their call again, each by itself."""
        jobs = [
            job
            for each in runners
            for job in ([each] if isinstance(each, Job) else filter(self._teams.get, each.rows))
        ]
        if not self._attempt(jobs, work):
            for job in jobs:
                self._teams.pop(job, None)


def _is_ready(job: Job) -> bool:
    return not job.ended and isinstance(job.asked, Pass | Call | None)


def _progress(job: Job) -> float:
    return job.done / job.work


def _pixels(asked: Pass) -> int:
    return asked.planes[:, 0].numel()


def _claim(job: Job) -> Claim:
    _, height, width = job.request.image_shape
    return Claim(job.owner, len(job.request.measurements) * height * width, job.work, job.work_left)
