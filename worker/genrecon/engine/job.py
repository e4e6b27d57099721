"""A job inside the engine, and its waves: the groups of its chains that start together."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genrecon.engine.chunk import Running, Setup
from genrecon.inverse.observed import Observed
from genrecon.inverse.prior import Prior
from genrecon.schema.arrays import Array
from genrecon.schema.limits import matrix_entries
from genrecon.schema.request import Request


@dataclass(eq=False)
class Job:
    key: str
    request: Request
    arrays: tuple[Array, ...]
    prior: Prior
    wave_rows: int
    alone: bool = False  # a batch with this job in it has failed
    observed: Observed = field(init=False)
    parts: list["Part"] = field(default_factory=list)
    done: dict[int, Any] = field(default_factory=dict)  # by each part's first image
    chain_steps: int = 0

    def __post_init__(self) -> None:
        spec = self.request.sampler
        self.images = len(self.request.measurements)
        self.all_chain_steps = self.images * spec.chains * spec.steps
        self.cost = spec.cost(self.prior.manifest.latent)

    @property
    def work_left(self) -> float:
        return (self.all_chain_steps - self.chain_steps) * self.cost

    @property
    def fraction(self) -> float:
        """How much of the job is done. Refinement counts as a tenth."""
        return 0.9 * self.chain_steps / self.all_chain_steps + 0.1 * len(self.done) / max(1, len(self.parts))

    @property
    def nbytes(self) -> int:
        """What the job holds at its largest, apart from its rows of the batch."""
        spec, manifest = self.request.sampler, self.prior.manifest
        traces = 12 * self.images * (spec.chains * spec.draws * (manifest.latent + 11) + 4 * manifest.pixels)
        return traces + 16 * matrix_entries(self.request)

    def seed(self, *path: int) -> int:
        """An independent seed for one of the job's random streams."""
        state = np.random.SeedSequence(self.request.seed, spawn_key=path).generate_state(1, np.uint64)
        return int(state[0]) >> 2

    def divide(self) -> None:
        """Cuts the job into parts, and those into waves. Starts it again if it had begun."""
        chains = self.request.sampler.chains
        self.parts, self.done, self.chain_steps = [], {}, 0
        for images in _slices(self.images, max(1, self.wave_rows // chains)):
            part = Part(self, images)
            part.waves = [Wave(self, part, some) for some in _slices(chains, self.wave_rows)]
            self.parts.append(part)

    def release(self) -> None:
        """Breaks the reference cycles, so that the job's tensors are freed now and not by the collector."""
        for part in self.parts:
            part.waves = []
        self.parts = []


def _slices(count: int, most: int) -> list[slice]:
    size = math.ceil(count / math.ceil(count / most))
    return [slice(start, min(count, start + size)) for start in range(0, count, size)]


@dataclass(eq=False)
class Part:
    """Some of a job's images, with all their chains."""

    job: Job
    images: slice
    waves: list["Wave"] = field(default_factory=list)

    @property
    def count(self) -> int:
        return int(self.images.stop - self.images.start)


@dataclass(eq=False)
class Wave:
    """Some chains of each of a part's images. Its rows run over (image, chain)."""

    job: Job
    part: Part
    chains: slice
    step: int = 0
    parked: tuple[Setup, Running] | None = None  # its rows, while they are out of the batch
    trace: list[Tensor] = field(default_factory=list)
    random: torch.Generator = field(init=False)
    start_energy: Tensor = field(init=False)

    def __post_init__(self) -> None:
        self.each = int(self.chains.stop - self.chains.start)
        self.rows = self.part.count * self.each

    @property
    def ended(self) -> bool:
        return self.step >= self.job.request.sampler.steps

    def normals(self, *shape: int) -> Tensor:
        return torch.randn((self.rows, *shape), generator=self.random, device=self.job.prior.device)

    def kept(self, length: int) -> range:
        """Which of its next `length` states are draws."""
        spec = self.job.request.sampler
        first = max(spec.warm_up - self.step, 0)
        first += (spec.steps - 1 - self.step - first) % spec.stride
        return range(first, min(length, spec.steps - self.step), spec.stride)
