"""Recovery trials as the CS-SGLD paper runs them, on images that the generator itself made."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from genrecon.engine import Engine
from genrecon.operators import build
from genrecon.priors.folder import Model
from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError
from genrecon.schema.request import Request
from genrecon.schema.result import Result
from genrecon.schema.sampler import CsSgld, Gd
from genrecon.schema.sensing import Gaussian

OnProgress = Callable[[float], None]


class Paper(NamedTuple):
    """The settings of the paper's sections 5.2 and 5.3, and the mean squared errors that it reports."""

    data: str
    ratio: float
    step_size: float
    gd: float
    sgld: float

    @staticmethod
    def nearest(model: Model) -> "Paper":
        return MNIST if model.manifest.generated.shape[0] == 1 else CIFAR


MNIST = Paper("MNIST", 0.2, 0.02, 0.0447, 0.0275)
CIFAR = Paper("CIFAR-10", 0.3, 0.05, 0.0248, 0.0246)


class Settings(NamedTuple):
    steps: int = 2000
    step_size: float | None = None  # the paper's if left out
    beta: float = 1.0
    seed: int = 0

    def eta(self, model: Model) -> float:
        return self.step_size or Paper.nearest(model).step_size

    def describe(self, model: Model) -> str:
        return f"{self.steps} steps, η = {self.eta(model):g}, β = {self.beta:g}, seed {self.seed}"


class Trial(NamedTuple):
    """One image in [-1, 1], its noiseless measurements, and the latent from which GD and SGLD both start."""

    model: Model
    truth: Array
    start: Array
    sensing: Gaussian
    measurements: Array
    seed: int

    def request(self, **fields: Any) -> Request:
        return Request(
            model=self.model.manifest.name,
            sensing=self.sensing,
            measurements=self.measurements,
            pixel_range=(-1.0, 1.0),
            seed=self.seed,
            **fields,
        )

    def as_published(self, spec: type[Gd | CsSgld], settings: Settings) -> Request:
        """Update 3.2, with or without its noise: one chain, no prior, and the last state as the answer."""
        sampler = spec(
            steps=settings.steps,
            burn_in=settings.steps - 1,
            chains=1,
            step_size=settings.eta(self.model),
            beta=settings.beta,
            prior_weight=0.0,
            init=self.start.tolist(),
        )
        return self.request(sampler=sampler, refine="none", noise_std=0.0)


def decode(model: Model, latents: Array) -> Array:
    assert model.generator is not None
    with torch.no_grad():
        return np.asarray(model.generator(torch.tensor(latents, dtype=torch.float32)).numpy())


def measurement_count(model: Model, ratio: float) -> int:
    return max(1, round(ratio * model.manifest.generated.pixels))


def draw_trials(model: Model, ratio: float, images: int, seed: int) -> list[Trial]:
    """Trials under one matrix. The images and starts depend on the seed and not on the ratio."""
    sensing = Gaussian(seed=seed)
    # RandomState draws the matrix from this seed, so the latents need another stream.
    random = np.random.default_rng(seed)
    hidden, starts = random.standard_normal((images, 2, model.manifest.generated.latent)).swapaxes(0, 1)
    truths = decode(model, hidden)
    measured = build(sensing, model.manifest.generated.shape, measurement_count(model, ratio)).measure(truths)
    seeds = random.integers(2**32, size=images).tolist()
    return [
        Trial(model, truth, start, sensing, y[None], chain_seed)
        for truth, start, y, chain_seed in zip(truths, starts, measured, seeds, strict=True)
    ]


def run_all(engine: Engine, requests: Sequence[Request], on_progress: OnProgress) -> list[Result | None]:
    """The results in order; None where the chains diverged, which is a finding and no fault."""
    for index, request in enumerate(requests):
        engine.submit(str(index), request)
    results: dict[int, Result | None] = {}
    while engine.busy:
        for key, result, error in engine.advance():
            if error is not None and error.code != "diverged":
                raise InputError(str(error)) if error.code == "invalid" else error
            results[int(key)] = result
        running = sum(progress.fraction for progress in engine.progress().values())
        on_progress((len(results) + running) / len(requests))
    return [results[index] for index in range(len(requests))]


def pictures(results: Sequence[Result | None], like: Array, field: str = "images") -> Array:
    """One array of the one-image results, with NaN for those that diverged."""
    lost = np.full_like(like, math.nan)
    return np.stack([lost if result is None else getattr(result, field)[0] for result in results])


def errors(found: Array, truth: Array) -> Array:
    """Each image's mean squared error per pixel, with the pixels scaled to [0, 1]."""
    return np.asarray(np.square((found - truth) / 2, dtype=np.float64).mean((-3, -2, -1)))


def summarise(values: Array) -> str:
    """The mean and its standard error, and how many of the values are missing."""
    kept = values[np.isfinite(values)]
    if not kept.size:
        return "all diverged"
    spread = f" ± {kept.std(ddof=1) / math.sqrt(kept.size):.2g}" if kept.size > 1 else ""
    lost = f" ({values.size - kept.size} diverged)" if kept.size < values.size else ""
    return f"{kept.mean():.3g}{spread}{lost}"
