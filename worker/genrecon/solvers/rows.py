"""Other work for some images of a group, which a [rows, 1] array of booleans chooses.

Arguments and results may be nested tuples. Each tensor in them has all the rows, or one for all.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from genrecon.samplers.parts.core import tree_map
from genrecon.solvers.steps import Arguments, Steps, T


def redone(
    chosen: Tensor, done: T, again: Callable[[*Arguments], Steps[T]], *arguments: *Arguments
) -> Steps[T]:
    """`done`, but for the `chosen` rows, which are `again` of those rows of the arguments."""
    if not chosen.any():
        return done
    if chosen.all():
        return (yield from again(*arguments))
    return _merged(chosen, _taken(~chosen, done), (yield from again(*_taken(chosen, arguments))))


def by_case(
    chosen: Tensor, steps: Callable[[bool, *Arguments], Steps[T]], *arguments: *Arguments
) -> Steps[T]:
    """Runs `steps` once on the rows that are `chosen` and once on the others, and tells it which they are."""
    if chosen.all() or not chosen.any():
        return (yield from steps(bool(chosen[0]), *arguments))
    others = yield from steps(False, *_taken(~chosen, arguments))
    return _merged(chosen, others, (yield from steps(True, *_taken(chosen, arguments))))


def _taken(chosen: Tensor, whole: T) -> T:
    def rows_of(leaf: Any) -> Any:
        return leaf[chosen[:, 0]] if isinstance(leaf, Tensor) and len(leaf) == len(chosen) else leaf

    return tree_map(rows_of, whole)


def _merged(chosen: Tensor, others: T, own: T) -> T:
    def rows_of(other: Any, leaf: Any) -> Any:
        if not isinstance(other, Tensor):
            return other
        whole = other.new_empty(len(chosen), *other.shape[1:])
        whole[~chosen[:, 0]], whole[chosen[:, 0]] = other, leaf
        return whole

    return tree_map(rows_of, others, own)
