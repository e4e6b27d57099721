"""A job inside the engine: a generator from request to result, which asks for what is shared."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from genrecon.inverse.observed import Observed
from genrecon.inverse.prior import Prior
from genrecon.priors.learning import Capture
from genrecon.schema.arrays import Upload
from genrecon.schema.request import Request
from genrecon.schema.result import Result
from genrecon.solvers.steps import Call, Pass

T = TypeVar("T")


class Compute(NamedTuple):
    """Asks for the value of a function. A heavy one runs on a thread, so that the device carries on."""

    function: Callable[[], Any]
    heavy: bool


class Sample(NamedTuple):
    """Asks for a request's latent chains to be run and refined, in the batch that all jobs share."""

    request: Request
    observed: Observed


JobSteps: TypeAlias = Generator[Compute | Sample | Pass | Call | None, Any, T]


@dataclass(eq=False)
class Job:
    key: str
    owner: str
    request: Request
    arrays: tuple[Upload, ...]
    prior: Prior
    nbytes: int  # what it holds at its largest
    capture: Capture | None  # of its denoiser's adaptation, as a CUDA graph
    steps: JobSteps[Result] = field(init=False)
    asked: Compute | Sample | Pass | Call | None = None
    ended: bool = False
    alone: bool = False  # a batch with this job in it has failed
    work: float = 1.0  # pixels that the denoiser is to pass over
    done: float = 0.0
    sampled: float = 0.0  # the share of its latent chains' work that is done

    @property
    def work_left(self) -> float:
        return max(0.0, self.work - self.done)


class Attempt(Protocol):
    def __call__(self, jobs: Sequence[Job], work: Callable[[], object], rows: int | None = None) -> bool:
        """Does work for these jobs, and deals with its failure. Its memory grows with `rows`."""


def stream_seed(request: Request, *path: int) -> int:
    """An independent seed for one of a request's random streams."""
    state = np.random.SeedSequence(request.seed, spawn_key=path).generate_state(1, np.uint64)
    return int(state[0]) >> 2
