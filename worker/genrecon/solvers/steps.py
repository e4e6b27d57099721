"""A solver is a Python generator. It pauses whenever it needs the denoiser, and between long computations.

Its caller owns the loop, so the engine can batch the denoiser's work across jobs, share time and cancel.
"""

from collections.abc import Callable, Generator
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from torch import Tensor

T = TypeVar("T")
Network: TypeAlias = Callable[[Tensor, Tensor], Tensor]


class Pass(NamedTuple):
    """Asks for the output of one of the model's networks.

    The denoiser is given noisy images on [-1, 1] and their sigma [rows], and gives E[x | x + sigma · noise].
    `correction` says what the corrector takes and gives.
    """

    planes: Tensor  # [rows, C, H, W]
    conditions: Tensor  # [rows, ...]
    network: Literal["denoiser", "corrector"] | Network = "denoiser"  # or a denoiser of the job's own

    def chosen(self, denoiser: Network | None, corrector: Network | None) -> Network | None:
        if callable(self.network):
            return self.network
        return denoiser if self.network == "denoiser" else corrector


Steps: TypeAlias = Generator[Pass | None, Any, T]


def with_denoiser(steps: Steps[T], denoiser: Network) -> Steps[T]:
    """The same steps, with another denoiser in place of the model's."""

    def answered(asked: Pass) -> Steps[Tensor]:
        output: Tensor = yield asked._replace(network=denoiser) if asked.network == "denoiser" else asked
        return output

    return through(steps, answered)


def run(steps: Steps[T], denoiser: Network | None = None, corrector: Network | None = None) -> T:
    """Drives a solver to its end."""
    answer = None
    while True:
        try:
            asked = steps.send(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        network = asked and asked.chosen(denoiser, corrector)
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
