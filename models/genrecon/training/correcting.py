"""Trains a model's corrector on the errors that the solver makes with that model's denoiser."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, smooth_l1_loss

from genrecon.operators import Operator
from genrecon.priors.generator import mixed_precision
from genrecon.priors.learning import descend, place
from genrecon.priors.networks import Corrector
from genrecon.schema.effort import Effort
from genrecon.solvers import admm, correction, spectrum
from genrecon.solvers.coarse import with_coarse_prior
from genrecon.solvers.estimate import Estimator
from genrecon.solvers.splitting import Problem, normals, turned
from genrecon.solvers.steps import Network, Pass, Steps, run
from genrecon.solvers.wiener import wiener
from genrecon.training.instruments import instrument, log_uniform
from genrecon.training.loop import Task
from genrecon.training.settings import CORRECTOR_CROP
from genrecon.training.tasks import unet_optimisers

HIGHEST_RATE = 6e-4
INSTRUMENTS, COLOUR_SHARE = 1024, 0.2
# Of the solves under an instrument that only blurs: those of one round, which cost little.
BRIEF_SHARE = 0.5
# The spread of the log of a whole image's error around that of a crop.
ELSEWHERE = 0.4
# Solving takes far longer than learning, so each solved crop is learned from this often, among the last few.
REUSE = 8
# In batches: the crops that are solved under one instrument, that are kept, and that are solved at first.
SOLVED_TOGETHER, REMEMBERED, FIRST_SOLVED = 0.3, 120, 8
# A crop's squared error, in `USUAL_ERROR`, counts less and less below this, as in a whole image's PSNR.
FLOOR = 0.4
# The weight of the error bar's loss, and the ratio of a squared error to it past which that grows slowly.
ERROR_BAR_WEIGHT, OUTLYING = 0.1, 40.0


class Example(NamedTuple):
    planes: Tensor  # [the corrector's inputs and then the error in `USUAL_ERROR`, H, W]
    conditions: Tensor
    grey: bool


class Correcting(Task):
    """The loss is the log of the squared error that is left, plus its Gaussian negative log likelihood.

    A checkpoint does not keep the solved crops.
    """

    def __init__(
        self, network: Corrector, denoiser: Network, rate: float, device: torch.device, seed: int
    ) -> None:
        super().__init__()
        self.corrector, self._denoiser, self._seed = network.requires_grad_(True), denoiser, seed
        place(self, device)
        self.optimisers = unet_optimisers(network, rate, outer=3)
        self._instruments: dict[int, tuple[Operator, spectrum.Responses, float]] = {}
        self._examples = list[Example]()
        self._credit = -float(FIRST_SOLVED * REUSE)  # the steps before more crops are solved

    def step(self, images: Tensor, random: torch.Generator) -> Tensor:
        stream = np.random.default_rng(int(torch.randint(2**62, (), generator=random, device=random.device)))
        self._credit -= 1
        if self._credit < 0:
            some = images[:, :, :CORRECTOR_CROP, :CORRECTOR_CROP]
            self._examples += (solved := self._solved(some, stream, random))
            self._credit += REUSE * len(solved) / len(images)
            del self._examples[: -REMEMBERED * len(images)]
        chosen = stream.integers(len(self._examples), size=len(images))
        return self._learn([self._examples[index] for index in chosen], int(stream.integers(8)))

    def _learn(self, examples: Sequence[Example], turn: int) -> Tensor:
        planes = torch.stack([each.planes for each in examples])
        conditions = torch.stack([each.conditions for each in examples])
        inputs, error = planes.tensor_split([self.corrector.enter.in_channels], 1)
        made = run(turned(Pass(inputs, conditions), turn), self._asked)
        grey = planes.new_tensor([each.grey for each in examples])[:, None, None, None]
        change, log_variance = made[:, :-1].lerp(made[:, :-1].mean(1, keepdim=True), grey), 2 * made[:, -1:]
        squares = (change - error).square().mean(1, keepdim=True)
        left, before = ((each.mean((1, 2, 3)) + FLOOR).log().mean() for each in (squares, error.square()))
        nearby = avg_pool2d(squares.detach(), 3, 1, 1, count_include_pad=False)
        log_ratio = (nearby + 1e-4).log() - log_variance
        beyond = (log_ratio - math.log(OUTLYING)).relu()
        surprise = ((log_ratio - beyond).exp() * (1 + beyond) + log_variance).mean()
        # The likelihood alone makes the mean of the estimates right, and so most of them too large.
        claimed = log_variance.flatten(1).logsumexp(1) - math.log(log_variance[0].numel())
        surprise = surprise + smooth_l1_loss(claimed, (nearby.mean((1, 2, 3)) + 1e-3).log())
        descend(self, left + ERROR_BAR_WEIGHT * surprise, *self.optimisers, clip=0.5)
        return (left - before).detach()

    @torch.no_grad()
    def _solved(self, images: Tensor, stream: np.random.Generator, random: torch.Generator) -> list[Example]:
        operator, known, exact = self._instrument(int(stream.integers(INSTRUMENTS)), images[0])
        brief = spectrum.only_blurs(operator, known) and stream.random() < BRIEF_SHARE
        images = images if brief else images[: math.ceil(SOLVED_TOGETHER * len(images))]
        truth = _as_scene(images, operator, stream, random)
        problem = _posed(truth, operator, exact, stream, random)
        amplitude = admm.USUAL_AMPLITUDE * (0.8 * normals(problem.noise, random) - 0.3).exp()
        channels, examples = images.shape[1], list[Example]()
        asking = correction.Correction(known, channels)

        def keep(solved: admm.Solved) -> None:
            span = solved.span(operator)
            planes, conditions, _ = correction.question(problem, known.gain, solved, channels, span)
            error = span.phase.removed(truth - solved.image, 0) / (correction.USUAL_ERROR * solved.level)
            error = error.view(-1, *operator.image_shape).expand(-1, channels, -1, -1)
            pairs = zip(torch.cat([planes, error], 1), conditions, strict=True)
            examples.extend(Example(*each, operator.shape[0] < 3) for each in pairs)

        def error(problem: Problem, solved: admm.Solved) -> Steps[Tensor]:
            """A crop is part of an image, whose level follows the error of the whole."""
            if solved.cycles == 1:
                keep(solved)
            own = yield from asking.error(problem, solved)
            return own * (ELSEWHERE * normals(own, random)).exp()

        cycles = int(stream.choice([1, 2, correction.MOST_CYCLES], p=[0.3, 0.2, 0.5]))
        effort = Effort(0, 6, cycles, 1, brief=brief)
        colour = admm.COLOUR_LEVEL if operator.shape[0] == 3 else 1
        estimator = Estimator(known, amplitude, _zero(truth, stream), colour, effort, random, error=error)
        start = run(wiener(problem, known, spectrum.WHITE * amplitude.sqrt(), effort.wiener_iterations))
        steps = with_coarse_prior(estimator.solve(problem, start), operator, known)
        keep(run(steps, self._denoiser, self._asked))
        return examples

    def _asked(self, planes: Tensor, conditions: Tensor) -> Tensor:
        with mixed_precision(planes.device):
            made: Tensor = self.corrector(planes, conditions)
        return made

    def _instrument(self, index: int, image: Tensor) -> tuple[Operator, spectrum.Responses, float]:
        if index not in self._instruments:
            stream = np.random.default_rng([self._seed, index])
            channels = len(image) if stream.random() < COLOUR_SHARE else 1
            host, exact = instrument(stream, (channels, image.shape[1], image.shape[2]))
            operator = host.to(image.device)
            self._instruments[index] = operator, run(spectrum.responses(operator, image.device)), exact
        return self._instruments[index]


def _as_scene(
    images: Tensor, operator: Operator, stream: np.random.Generator, random: torch.Generator
) -> Tensor:
    """[rows, n]: grey, in colour, or complex with a smooth phase, as the operator measures them."""
    if operator.shape[0] < 3:
        images = images.mean(1, keepdim=True)
    if operator.is_complex:
        coarse = normals(images[:, :, :3, :3], random) * log_uniform(stream, 0.03, 1.5)
        phase = interpolate(coarse, images.shape[2:], mode="bicubic")
        images = torch.cat([(images + 1) * phase.cos(), (images + 1) * phase.sin()], 1)
    return images.flatten(1)


def _posed(
    truth: Tensor, operator: Operator, exact: float, stream: np.random.Generator, random: torch.Generator
) -> Problem:
    clean = operator.forward(truth)
    # Readings that sum much light, as projections do, can bear noise far above the image's range.
    loudest = max(0.35, 0.3 * float(operator.forward(truth + 1).square().mean().sqrt()))

    def noise() -> tuple[float, float]:
        """The true noise and the estimated one, for which some texture may pass."""
        if stream.random() < exact:
            return 0, (stream.random() < 0.25) * log_uniform(stream, 0.001, 0.03)
        std = log_uniform(stream, 0.01 * loudest, loudest)
        return std, std * math.exp(stream.normal(0, 0.12))

    std, said = truth.new_tensor([noise() for _ in truth]).split(1, 1)
    return Problem(operator, clean + std * normals(clean, random), said.square())


def _zero(truth: Tensor, stream: np.random.Generator) -> Tensor:
    """The image x = 0, which may be far darker than the crop."""
    black = truth.amin(1, keepdim=True).clamp(max=-1) - 10 * (stream.random() < 0.3)
    return black.expand_as(truth)
