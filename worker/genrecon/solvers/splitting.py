"""The step that ADMM and annealed Langevin dynamics share: correct the denoiser's input, then denoise."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.operators import Operator
from genrecon.operators.base import typical_of
from genrecon.schema.base import Shape
from genrecon.solvers.span import Span
from genrecon.solvers.steps import Pass, Steps, rowwise

# Exact measurements still need a ridge that single precision can bear.
LEAST_RIDGE = 1e-6
# The root mean square of `removed`, in levels, past which a rise in the level does not enlarge it.
LARGEST_REMOVED = 0.6
# In levels, how far beyond its bounds the denoiser's input may lie.
OVERSHOOT = 3.0
# Of the harmonic mean of the variances: the variance from which a reading says nothing.
MUTE = 100.0
MOST_ROUNDS_AHEAD, MOST_DRAWN_AHEAD = 32, 2**23


class Problem(NamedTuple):
    """target = A x + noise, with one row for each image. Images are flat, and near [-1, 1]."""

    operator: Operator
    target: Tensor  # [rows, m]
    noise: Tensor  # the variance of each reading: [rows, m], or [rows, 1] if all are equal
    # What is known of each pixel, such as a range or a support: [rows, 1] or [rows, n] each.
    bounds: tuple[Tensor, Tensor] | None = None
    apart: bool = False  # the channels are unrelated

    @property
    def plane_shape(self) -> Shape:
        """Of what the networks see as one image. Unrelated channels and a complex image's parts are grey."""
        return (1, *self.operator.shape[1:]) if self.apart else self.operator.image_shape

    def repeated(self, copies: int) -> "Problem":
        """With all its rows `copies` times over."""
        bounds = self.bounds and (self.bounds[0].repeat(copies, 1), self.bounds[1].repeat(copies, 1))
        target, noise = self.target.repeat(copies, 1), self.noise.repeat(copies, 1)
        return self._replace(target=target, noise=noise, bounds=bounds)

    def bounded(self, images: Tensor, slack: Tensor | float = 0.0) -> Tensor:
        return images if self.bounds is None else images.clamp(self.bounds[0] - slack, self.bounds[1] + slack)

    @property
    def typical_noise(self) -> Tensor:
        """[rows, 1]: the mean variance, without readings so noisy that they say nothing beside the rest."""
        noise = self.noise + 1e-12
        telling: Tensor = noise < MUTE * typical_of(noise)
        return (noise * telling).sum(1, keepdim=True) / telling.sum(1, keepdim=True)

    def ridge(self, sigma: Tensor) -> Tensor:
        return self.noise / sigma.square() + LEAST_RIDGE


class Split(NamedTuple):
    """The state between rounds."""

    image: Tensor  # the denoiser's last output
    removed: Tensor  # its input less its output: ADMM's scaled dual variable
    dual: Tensor  # [rows, m]: the multipliers of the measurements
    pushed: Tensor  # Aᵀ dual
    sigma: Tensor  # [rows, 1]: the level at which it worked

    def repeated(self, copies: int) -> "Split":
        return Split(*(part.repeat(copies, 1) for part in self))

    def at(self, sigma: Tensor, power: int = 1, copies: int = 1) -> "Split":
        """For another level. The duals go as sigma under a sparse prior, and as sigma² under a Gaussian one.

        If the rows are `copies` of nearly the same images, all are scaled as the first.
        """
        growth = (sigma / self.sigma) ** power
        if power > 1:
            size = (
                self.removed.chunk(copies)[0].square().mean(1, keepdim=True).sqrt().repeat(copies, 1) + 1e-12
            )
            growth = growth.minimum((LARGEST_REMOVED * sigma / size).clamp(min=1))
        return Split(self.image, growth * self.removed, growth * self.dual, growth * self.pushed, sigma)


@rowwise
def within_reach(problem: Problem, state: Split) -> Steps[Split]:
    """Without the part of the multipliers that a round's few iterations could never take back.

    It lies where A is weakest, and would push the image the same way in every round.
    """
    operator, ridge = problem.operator, problem.ridge(state.sigma)
    explained = operator.forward(state.pushed) + ridge * state.dual
    dual = yield from operator.dual(explained, ridge, None, operator.iterations)
    pushed = operator.adjoint(dual)
    return state._replace(removed=state.removed + pushed - state.pushed, dual=dual, pushed=pushed)


def advance(
    problem: Problem,
    state: Split,
    anchor: Tensor,
    turn: int,
    expected: Tensor | None = None,
    step: Tensor | float = 1.0,
) -> Steps[Split]:
    """Denoises anchor + Aᵀw, with the w that should make the output meet the measurements.

    `expected` is the output if w stayed as it is. By default the denoiser is taken to remove what it removed
    last time, which is ADMM. At a fixed point under a Gaussian prior, the output is exactly the mean of x
    given both y and an observation `anchor` of x with noise sigma.
    """
    operator, ridge = problem.operator, problem.ridge(state.sigma)
    if expected is None:
        expected = anchor + state.pushed - state.removed
    residual = problem.target - operator.forward(expected) - ridge * state.dual
    yield None
    dual = state.dual + step * (yield from operator.dual(residual, ridge, None, operator.iterations))
    pushed = operator.adjoint(dual)
    noisy = anchor + pushed
    # Where a bound holds the image back, the multipliers grow far beyond any noise that the denoiser knows.
    given = problem.bounded(noisy, OVERSHOOT * state.sigma)
    span = Span.of(operator, state.image, state.sigma, turn)
    clean = yield from denoised(problem.plane_shape, span.inwards(given), state.sigma / span.half, turn)
    image = problem.bounded(span.outwards(clean))
    return Split(image, noisy - image, dual, pushed, state.sigma)


def denoised(shape: Shape, noisy: Tensor, sigma: Tensor, turn: int) -> Steps[Tensor]:
    """Each row holds one or more images of that `shape`."""
    images = noisy.reshape(-1, *shape)
    clean = yield from turned(Pass(images, sigma.expand(-1, len(images) // len(sigma)).flatten()), turn)
    return clean.reshape(noisy.shape)


def turned(asked: Pass, turn: int) -> Steps[Tensor]:
    """The network sees the image in one of 8 orientations, so that averaged rounds are a free ensemble."""
    images = asked.planes
    flips = [axis for axis, flipped in ((2, turn & 1), (3, turn & 2)) if flipped]
    # Transposing only squares keeps one shape, and so one compiled convolution and one batch.
    transposed = bool(turn & 4) and images.shape[2] == images.shape[3]
    images = images.flip(flips) if flips else images
    clean: Tensor = yield asked._replace(planes=images.mT if transposed else images)
    clean = clean.mT if transposed else clean
    return clean.flip(flips) if flips else clean


def noises(count: int, like: Tensor, random: torch.Generator) -> Iterable[Tensor]:
    """White noise for that many rounds. If it is small it is drawn now, so that the rounds can be shared."""
    if count <= MOST_ROUNDS_AHEAD and count * like.numel() <= MOST_DRAWN_AHEAD:
        return normals(like.expand(count, *like.shape), random).unbind()
    return (normals(like, random) for _ in range(count))


def normals(like: Tensor, random: torch.Generator) -> Tensor:
    return torch.randn(like.shape, generator=random, device=like.device)
