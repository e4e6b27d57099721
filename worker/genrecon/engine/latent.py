"""The work that jobs under a generator share: batches of latent chains, and their refinement."""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial

from genrecon.engine.batch import Batch
from genrecon.engine.device import Sizes
from genrecon.engine.graphs import Graphs
from genrecon.engine.job import Attempt, Job, Sample
from genrecon.engine.pooling import pool_chains
from genrecon.engine.refining import Finishing, Refiner
from genrecon.engine.schedule import Claim, choose
from genrecon.engine.waves import Part, Sampling, Wave
from genrecon.schema.sampler import SamplerSpec


class LatentLanes:
    """Each batch is a lane, and refinement is one more. `on_done` is given each sampling that has ended."""

    def __init__(
        self, sizes: Sizes, graphs: Graphs | None, attempt: Attempt, on_done: Callable[[Job, Sampling], None]
    ) -> None:
        self._sizes, self.graphs, self._attempt, self._on_done = sizes, graphs, attempt, on_done
        self.rows = sizes.rows
        self.chain_steps = 0
        self.fill = 0.0
        self.samplings: dict[Job, Sampling] = {}
        self._batches: dict[Hashable, Batch] = {}
        self._refiner = Refiner()

    def enter(self, job: Job, asked: Sample) -> None:
        assert isinstance(asked.request.sampler, SamplerSpec)
        room = self._room(asked.request.sampler, job.prior.manifest.latent)
        sampling = Sampling(job, asked.request, asked.observed, min(self._sizes.wave, room))
        self.samplings[job] = sampling
        key = (job.prior, sampling.spec.name, *sampling.spec.structure().values(), job.alone and job)
        if key not in self._batches:
            self._batches[key] = Batch(sampling, self._sizes.chunk, self.graphs)
        self._batches[key].waiting += [wave for part in sampling.parts for wave in part.waves]

    def withdraw(self, job: Job) -> None:
        if (sampling := self.samplings.pop(job, None)) is not None:
            for batch in self._batches.values():
                batch.remove(sampling)
            self._drop_idle_batches()
            self._refiner.remove(sampling)
            sampling.release()

    def lanes(self) -> dict[Hashable, set[str]]:
        """The owners who have work in each lane."""
        lanes: dict[Hashable, set[str]] = {
            batch: {wave.sampling.job.owner for wave in batch.waiting} for batch in self._batches.values()
        }
        if self._refiner.waiting:
            lanes[self._refiner] = {each.sampling.job.owner for each in self._refiner.waiting}
        return lanes

    def turn(self, lane: Hashable, owner: str) -> Counter[str]:
        """Returns each owner's share of the work."""
        if isinstance(lane, Batch):
            return self._sample(lane, owner)
        self._refine(owner)
        return Counter([owner])

    def losses(self) -> dict[Job, float]:
        """The lowest loss of each job's running chains."""
        lowest: dict[Job, float] = {}
        for batch in self._batches.values():
            for wave, losses in batch.losses().items():
                job, observed = wave.sampling.job, wave.sampling.observed
                loss = float(losses.nan_to_num(math.inf, math.inf).min()) * observed.unit**2
                loss += observed.outside[wave.part.images].min()
                if loss < lowest.get(job, math.inf):
                    lowest[job] = float(loss)
        return lowest

    def _room(self, spec: SamplerSpec, latent: int) -> int:
        """A step cannot be interrupted, so one that costs more than a chunk is taken on fewer rows."""
        return max(1, min(self.rows, int(self._sizes.rows * self._sizes.chunk / spec.peak_cost(latent))))

    def _sample(self, batch: Batch, owner: str) -> Counter[str]:
        room = self._room(batch.waiting[0].sampling.spec, batch.prior.manifest.latent)
        chosen = choose(batch.waiting, _claim, room, owner, batch.turn)
        batch.turn += 1
        samplings = list(dict.fromkeys(wave.sampling for wave in chosen))
        shares: Counter[str] = Counter()
        for wave in chosen:
            shares[wave.sampling.job.owner] += wave.rows
        self.fill = shares.total() / self._sizes.rows
        before = sum(each.chain_steps for each in samplings)
        if self._attempt([each.job for each in samplings], partial(batch.advance, chosen), shares.total()):
            self.chain_steps += sum(each.chain_steps for each in samplings) - before
            for part in dict.fromkeys(wave.part for wave in chosen if wave.ended):
                if part.waves and all(wave.ended for wave in part.waves):
                    self._attempt([part.sampling.job], partial(self._pool, part, batch.sampler.optimiser))
            self._drop_idle_batches()
        return shares

    def _pool(self, part: Part, optimiser: bool) -> None:
        self._refiner.waiting.append(Finishing(part, *pool_chains(part, optimiser)))
        part.waves = []

    def _refine(self, owner: str) -> None:
        chosen = self._refiner.chosen(owner, self._sizes.refined_pixels * self.rows // self._sizes.rows)
        samplings = list(dict.fromkeys(each.sampling for each, _ in chosen))
        several = sum(images.stop - images.start for _, images in chosen) > 1
        jobs = [each.job for each in samplings]
        if self._attempt(jobs, partial(self._refiner.advance, owner), self.rows if several else None):
            for sampling in samplings:
                if len(sampling.done) == len(sampling.parts):
                    self.withdraw(sampling.job)
                    self._on_done(sampling.job, sampling)

    def _drop_idle_batches(self) -> None:
        self._batches = {key: batch for key, batch in self._batches.items() if batch.waiting}
        self.fill = self.fill if self._batches else 0.0


def _claim(wave: Wave) -> Claim:
    each = wave.sampling
    return Claim(each.job.owner, wave.rows, each.all_chain_steps * each.cost, each.work_left)
