"""Refines ended parts a slice at a time, with the images of different jobs in one batch."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from genrecon.diagnostics.fit import fills_range
from genrecon.diagnostics.gain import wrong_gain
from genrecon.engine.pooling import Chains
from genrecon.engine.schedule import TURN
from genrecon.engine.waves import Part, Sampling
from genrecon.inverse.pooled import Pooled, joined
from genrecon.schema.arrays import Array
from genrecon.solvers.refine import refine
from genrecon.solvers.steps import Steps


class Pictures(NamedTuple):
    """On the host, one row an image, in the model's units."""

    image: Array
    variance: Array
    noise: Array
    fits: Array
    mean: Array


@dataclass(eq=False)
class Finishing:
    part: Part
    chains: Chains
    pooled: Pooled
    pictures: list[Pictures] = field(default_factory=list)
    refined: int = 0

    @property
    def sampling(self) -> Sampling:
        return self.part.sampling

    @property
    def group(self) -> object:
        """Equal for parts that can be refined together."""
        job = self.sampling.job
        return job.prior, self.sampling.request.refine, job.alone and job


Slice = list[tuple[Finishing, slice]]


class Refiner:
    """Each owner has one slice of images under way."""

    def __init__(self) -> None:
        self.waiting: list[Finishing] = []
        self._running: dict[str, tuple[Slice, Steps[None]]] = {}

    def remove(self, sampling: Sampling) -> None:
        """Images that shared a slice with its own start that slice again."""
        self.waiting = [each for each in self.waiting if each.sampling is not sampling]
        chosen, _ = self._running.get(sampling.job.owner, ([], None))
        if any(each.sampling is sampling for each, _ in chosen):
            del self._running[sampling.job.owner]

    def chosen(self, owner: str, pixels: int) -> Slice:
        """The owner's slice. Jobs with the fewest images go first."""
        if owner not in self._running:
            waiting = [each for each in self.waiting if each.sampling.job.owner == owner]
            waiting.sort(key=lambda each: each.sampling.images)
            room, chosen = max(1, pixels // waiting[0].sampling.prior.manifest.pixels), []
            for each in waiting:
                if room and each.group == waiting[0].group:
                    count = min(room, each.part.count - each.refined)
                    chosen.append((each, slice(each.refined, each.refined + count)))
                    room -= count
            self._running[owner] = chosen, _refined(chosen)
        return self._running[owner][0]

    def advance(self, owner: str) -> None:
        chosen, steps = self._running[owner]
        end = time.monotonic() + TURN
        if any(time.monotonic() >= end for _ in steps):
            return
        del self._running[owner]
        for each, _ in chosen:
            if each.refined == each.part.count:
                self.waiting.remove(each)
                each.sampling.done[each.part.images.start] = each.chains, each.pictures


def _refined(chosen: Slice) -> Steps[None]:
    sampling = chosen[0][0].sampling
    pooled = joined([each.pooled[images] for each, images in chosen])
    refined, share = yield from refine(sampling.prior, pooled, sampling.request.refine)
    fits = fills_range(sampling.prior, pooled, refined, share)
    if sampling.request.refine == "vamp":
        fits = fits & ~(yield from wrong_gain(sampling.prior, pooled, refined))
    arrays = [tensor.cpu().numpy() for tensor in (*refined, fits, pooled.mean)]
    stops = np.cumsum([images.stop - images.start for _, images in chosen])[:-1]
    for (each, images), *pieces in zip(chosen, *(np.split(array, stops) for array in arrays), strict=True):
        each.pictures.append(Pictures(*pieces))
        each.refined = images.stop
