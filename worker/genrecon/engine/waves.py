"""The latent chains of one job, and their waves: the groups of chains that start together."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from genrecon.engine.chunk import Running, Setup
from genrecon.engine.job import Job, stream_seed
from genrecon.inverse.observed import Observed
from genrecon.schema.request import Request
from genrecon.schema.sampler import SamplerSpec


class Sampling:
    """Cut into parts, and those into waves of at most `wave_rows` chains."""

    def __init__(self, job: Job, request: Request, observed: Observed, wave_rows: int) -> None:
        assert isinstance(request.sampler, SamplerSpec)
        self.job, self.request, self.observed = job, request, observed
        self.prior, self.spec, self.images = job.prior, request.sampler, len(request.measurements)
        self.all_chain_steps = self.images * self.spec.chains * self.spec.steps
        self.cost = self.spec.cost(self.prior.manifest.latent)
        self.chain_steps = 0
        self.done: dict[int, Any] = {}  # by each part's first image
        self.parts = [
            Part(self, some) for some in _slices(self.images, max(1, wave_rows // self.spec.chains))
        ]
        for part in self.parts:
            part.waves = [Wave(self, part, some) for some in _slices(self.spec.chains, wave_rows)]

    @property
    def work_left(self) -> float:
        return (self.all_chain_steps - self.chain_steps) * self.cost

    @property
    def fraction(self) -> float:
        """How much of the sampling is done. Refinement counts as a tenth."""
        return 0.9 * self.chain_steps / self.all_chain_steps + 0.1 * len(self.done) / max(1, len(self.parts))

    def seed(self, *path: int) -> int:
        return stream_seed(self.request, *path)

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

    sampling: Sampling
    images: slice
    waves: list["Wave"] = field(default_factory=list)

    @property
    def count(self) -> int:
        return int(self.images.stop - self.images.start)


@dataclass(eq=False)
class Wave:
    """Some chains of each of a part's images. Its rows run over (image, chain)."""

    sampling: Sampling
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
        return self.step >= self.sampling.spec.steps

    def normals(self, *shape: int) -> Tensor:
        return torch.randn((self.rows, *shape), generator=self.random, device=self.sampling.prior.device)

    def kept(self, length: int) -> range:
        """Which of its next `length` states are draws."""
        spec = self.sampling.spec
        first = max(spec.burn_in_steps - self.step, 0)
        first += (spec.steps - 1 - self.step - first) % spec.thin_steps
        return range(first, min(length, spec.steps - self.step), spec.thin_steps)
