"""Refines ended parts a slice at a time, with the images of different jobs in one batch."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from genrecon.engine.harvest import Chains
from genrecon.engine.job import Job, Part
from genrecon.inverse.estimate import estimate, method
from genrecon.inverse.evidence import Evidence, joined
from genrecon.schema.arrays import Array
from genrecon.schema.result import Refinement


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
    evidence: Evidence
    pictures: list[Pictures] = field(default_factory=list)
    refined: int = 0

    @property
    def job(self) -> Job:
        return self.part.job

    @property
    def group(self) -> object:
        """Equal for parts that can be refined together."""
        return self.job.prior, refinement(self.job), self.job.alone and self.job


def refinement(job: Job) -> Refinement:
    return method(job.prior, job.request.refine == "auto", job.observed.operator.incoherent)


def next_slice(waiting: list[Finishing], pixels: int) -> list[tuple[Finishing, slice]]:
    """The images to refine next. Jobs with the fewest images go first."""
    waiting = sorted(waiting, key=lambda each: each.job.images)
    room, chosen = max(1, pixels // waiting[0].job.prior.manifest.pixels), []
    for each in waiting:
        if room and each.group == waiting[0].group:
            count = min(room, each.part.count - each.refined)
            chosen.append((each, slice(each.refined, each.refined + count)))
            room -= count
    return chosen


def refine(chosen: list[tuple[Finishing, slice]]) -> None:
    job = chosen[0][0].job
    evidence = joined([each.evidence[images] for each, images in chosen])
    arrays = [
        tensor.cpu().numpy() for tensor in (*estimate(job.prior, evidence, refinement(job)), evidence.mean)
    ]
    stops = np.cumsum([images.stop - images.start for _, images in chosen])[:-1]
    for (each, images), *pieces in zip(chosen, *(np.split(array, stops) for array in arrays), strict=True):
        each.pictures.append(Pictures(*pieces))
        each.refined = images.stop
