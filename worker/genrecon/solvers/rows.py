"""Further work for those images of a group that need it."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from genrecon.samplers.parts.core import tree_map
from genrecon.solvers.steps import Arguments, Steps, T


def redone(
    chosen: Tensor, done: T, again: Callable[[*Arguments], Steps[T]], *arguments: *Arguments
) -> Steps[T]:
    """`done`, but for the `chosen` rows ([rows, 1], bool), which are `again` of those rows of the arguments.

    Arguments and results may be nested tuples. Each tensor in them has all the rows, or one for all.
    """
    rows, (indices, _) = len(chosen), chosen.nonzero(as_tuple=True)
    if not len(indices):
        return done
    if len(indices) == rows:
        return (yield from again(*arguments))

    def taken(leaf: Any) -> Any:
        return leaf[indices] if isinstance(leaf, Tensor) and len(leaf) == rows else leaf

    def merged(old: Any, new: Any) -> Any:
        return old.expand(rows, *old.shape[1:]).index_put((indices,), new) if isinstance(old, Tensor) else old

    return tree_map(merged, done, (yield from again(*tree_map(taken, arguments))))
