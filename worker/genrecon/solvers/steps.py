"""A solver is a Python generator. It pauses whenever it needs the denoiser, and between long computations.

Its caller owns the loop, so the engine can batch the denoiser's work across jobs, share time and cancel.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from torch import Tensor

T = TypeVar("T")


class Denoise(NamedTuple):
    """Asks for E[x | x + sigma · noise = noisy], on [-1, 1]."""

    noisy: Tensor  # [rows, C, H, W]
    sigma: Tensor  # [rows]
    correct: bool = False  # the two above are instead the planes and the conditions of the model's corrector


Steps: TypeAlias = Generator[Denoise | None, Any, T]


Network: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def run(steps: Steps[T], denoiser: Network | None = None, corrector: Network | None = None) -> T:
    """Drives a solver to its end."""
    answer = None
    while True:
        try:
            asked = steps.send(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        network = asked and (corrector if asked.correct else denoiser)
        answer = network(asked.noisy, asked.sigma) if asked and network else None


def through(steps: Steps[T], answered: Callable[[Denoise], Steps[Tensor]]) -> Steps[T]:
    """The same steps, with each call of the denoiser going through `answered`."""
    answer: Any = None
    try:
        while True:
            asked = steps.send(answer)
            answer = (yield None) if asked is None else (yield from answered(asked))
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()
