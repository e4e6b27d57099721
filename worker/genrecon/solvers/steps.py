"""A solver is a Python generator. It pauses whenever it needs the denoiser, and between long computations.

Its caller owns the loop, so the engine can batch the denoiser's work across jobs, share time and cancel.
"""

from collections.abc import Callable, Generator
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from torch import Tensor

T = TypeVar("T")


class Pass(NamedTuple):
    """Asks for the output of one of the model's networks.

    The denoiser is given noisy images on [-1, 1] and their sigma [rows], and gives E[x | x + sigma · noise].
    `correction` says what the corrector takes and gives.
    """

    planes: Tensor  # [rows, C, H, W]
    conditions: Tensor  # [rows, ...]
    network: Literal["denoiser", "corrector"] = "denoiser"


Steps: TypeAlias = Generator[Pass | None, Any, T]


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
        network = asked and {"denoiser": denoiser, "corrector": corrector}[asked.network]
        answer = network(asked.planes, asked.conditions) if asked and network else None


def through(steps: Steps[T], answered: Callable[[Pass], Steps[Tensor]]) -> Steps[T]:
    """The same steps, with each pass of a network going through `answered`."""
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
