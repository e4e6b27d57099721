"""Joins the equal calls of several jobs into one, by stacking the rows of their tensors."""

import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from genrecon.engine.job import Job
from genrecon.samplers.parts.core import tree_map
from genrecon.solvers.steps import Call, Pass

T = TypeVar("T")


class Offer(NamedTuple):
    """Calls with equal keys differ only in their tensors' rows. A key keeps no operator or network alive."""

    call: Call
    key: Hashable
    tensors: tuple[Tensor, ...]

    @classmethod
    def of(cls, call: Call) -> "Offer":
        tensors: list[Tensor] = []
        key, rows = _skeleton(call, tensors), max(map(len, tensors))
        return cls(call, key, tuple(each.expand(rows, *each.shape[1:]) for each in tensors))

    @property
    def rows(self) -> int:
        return len(self.tensors[0])

    def with_tensors(self, tensors: Iterable[Tensor]) -> Call:
        given = iter(tensors)
        return tree_map(lambda leaf: next(given) if isinstance(leaf, Tensor) else leaf, self.call)


def _skeleton(node: Any, tensors: list[Tensor]) -> Hashable:
    if isinstance(node, Tensor):
        tensors.append(node)
        return node.shape[1:], node.dtype
    if isinstance(node, tuple):
        return type(node), *(_skeleton(each, tensors) for each in node)
    return node if isinstance(node, int | float | None) else weakref.ref(node)


def stacked(offers: Sequence[Offer]) -> tuple[Tensor, ...]:
    if len(offers) == 1:
        return offers[0].tensors
    return tuple(torch.cat(each) for each in zip(*(offer.tensors for offer in offers), strict=True))


def parted(result: T, rows: Sequence[int]) -> list[T]:
    """Each caller's rows of a joint result."""
    if len(rows) == 1:
        return [result]
    pieces = tree_map(lambda tensor: iter(tensor.contiguous().split(list(rows))), result)
    return [tree_map(next, pieces) for _ in rows]


class Team:
    """Jobs whose joint call is under way."""

    def __init__(self, offers: Mapping[Job, Offer]) -> None:
        some = list(offers.values())
        self.rows = {job: offer.rows for job, offer in offers.items()}
        self.steps = some[0].with_tensors(stacked(some)).steps()
        self.asked: Pass | None = None
