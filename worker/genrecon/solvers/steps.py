"""A solver is a Python generator. It pauses whenever it needs the denoiser, and between long computations.

Its caller owns the loop, so the engine can batch work across jobs, share time and cancel.
"""

from collections.abc import Callable, Generator
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar, TypeVarTuple

from torch import Tensor

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Network: TypeAlias = Callable[[Tensor, Tensor], Tensor]


class Pass(NamedTuple):
    """Asks for the output of one of the model's networks.

    The denoiser is given noisy images on [-1, 1] and their sigma [rows], and gives E[x | x + sigma · noise].
    `correction` says what the corrector takes and gives.
    """

    planes: Tensor  # [rows, C, H, W]
    conditions: Tensor  # [rows, ...]
    network: Literal["denoiser", "corrector"] | Network = "denoiser"  # or another denoiser

    def chosen(self, denoiser: Network | None, corrector: Network | None) -> Network | None:
        if callable(self.network):
            return self.network
        return denoiser if self.network == "denoiser" else corrector


class Call(NamedTuple):
    """Offers a call of a `rowwise` function. The answer is its result, or None for the asker to make it."""

    function: Callable[..., "Steps[Any]"]
    arguments: tuple[Any, ...]
    filters: tuple["Filter", ...] = ()

    def steps(self) -> "Steps[Any]":
        steps = self.function(*self.arguments)
        for each in self.filters:
            steps = through(steps, each)
        return steps


Steps: TypeAlias = Generator[Pass | Call | None, Any, T]


class Filter(Protocol):
    """Stands between a solver and the networks. Named tuples compare by value, so jobs can share them."""

    def __call__(self, asked: Pass, /) -> Steps[Tensor]: ...


def rowwise(function: Callable[[*Arguments], Steps[T]]) -> Callable[[*Arguments], Steps[T]]:
    """Marks steps that the engine may run for several jobs at once, or replay as a CUDA graph.

    Every tensor among the arguments and results, which may be nested tuples, has one row for each image, and
    rows do not affect each other. The steps draw no random numbers, change no argument, and neither read a
    tensor's values nor make one from the host's.
    """

    def offered(*arguments: *Arguments) -> Steps[T]:
        answer: T | None = yield Call(function, arguments)
        return (yield from function(*arguments)) if answer is None else answer

    return offered


class Instead(NamedTuple):
    """A filter that puts another denoiser in place of the model's."""

    denoiser: Network

    def __call__(self, asked: Pass) -> Steps[Tensor]:
        output: Tensor = yield asked._replace(network=self.denoiser) if asked.network == "denoiser" else asked
        return output


def run(steps: Steps[T], denoiser: Network | None = None, corrector: Network | None = None) -> T:
    """Drives a solver to its end."""
    answer = None
    while True:
        try:
            asked = steps.send(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        answer = None
        if isinstance(asked, Pass) and (network := asked.chosen(denoiser, corrector)):
            answer = network(asked.planes, asked.conditions)


def through(steps: Steps[T], answered: Filter) -> Steps[T]:
    """The same steps, with each pass of a network going through `answered`."""
    answer: Any = None
    try:
        while True:
            asked = steps.send(answer)
            if isinstance(asked, Pass):
                answer = yield from answered(asked)
            else:
                answer = yield asked and asked._replace(filters=(*asked.filters, answered))
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()
