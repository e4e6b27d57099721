"""Orthonormal rows B that span what an operator measures, and their use on a batch of images."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Protocol, cast

import torch
from torch import Tensor

from genrecon.operators import Operator


class Projection(Protocol):
    def forward(self, images: Tensor) -> Tensor:
        """B x: [rows, n] -> [rows, rank]."""

    def adjoint(self, coordinates: Tensor) -> Tensor:
        """Bᵀ c: [rows, rank] -> [rows, n]."""


class Basis(Projection, ABC):
    rank: int
    pixels: int

    @property
    @abstractmethod
    def rows(self) -> Tensor:
        """B itself, [rank, n]."""

    @cached_property
    def half_rows(self) -> Tensor:
        return self.rows.half()


class DenseBasis(Basis):
    def __init__(self, rows: Tensor) -> None:
        self._rows = rows.contiguous()
        self.rank, self.pixels = rows.shape

    @property
    def rows(self) -> Tensor:
        return self._rows

    def forward(self, images: Tensor) -> Tensor:
        return torch.nn.functional.linear(images, self._rows)

    def adjoint(self, coordinates: Tensor) -> Tensor:
        return coordinates @ self._rows


class OperatorBasis(Basis):
    """An operator whose rows are orthonormal already."""

    def __init__(self, operator: Operator, device: torch.device) -> None:
        self._operator, self._device = operator, device
        self.rank, self.pixels = operator.m, math.prod(operator.shape)

    @cached_property
    def rows(self) -> Tensor:
        return self.adjoint(torch.eye(self.rank, device=self._device))

    def forward(self, images: Tensor) -> Tensor:
        return cast(Tensor, self._operator.forward(images))

    def adjoint(self, coordinates: Tensor) -> Tensor:
        return cast(Tensor, self._operator.adjoint(coordinates))


Segments = Sequence[tuple[Basis, int]]


def merged(segments: Segments) -> list[tuple[Basis, int]]:
    """Joins neighbours that share a basis, so that it is read once for all of them."""
    return [(basis, sum(count for _, count in run)) for basis, run in groupby(segments, lambda pair: pair[0])]


def widen(tensor: Tensor, width: int) -> Tensor:
    """Pads the last axis with zeros, or cuts it, to `width`."""
    return (
        tensor
        if tensor.shape[-1] == width
        else torch.nn.functional.pad(tensor, (0, width - tensor.shape[-1]))
    )


class Grouped:
    """Consecutive groups of rows, each with its own basis. Coordinates are padded with zeros to `width`."""

    def __init__(self, segments: Segments, width: int) -> None:
        self._bases, self._counts = zip(*merged(segments), strict=True)
        self._width = width

    def forward(self, images: Tensor) -> Tensor:
        if len(self._bases) == 1:
            return widen(self._bases[0].forward(images), self._width)
        groups = zip(self._bases, images.split(self._counts), strict=True)
        return torch.cat([widen(basis.forward(rows), self._width) for basis, rows in groups])

    def adjoint(self, coordinates: Tensor) -> Tensor:
        groups = zip(self._bases, coordinates.split(self._counts), strict=True)
        lifted = [
            basis.adjoint(rows if basis.rank == self._width else rows[:, : basis.rank])
            for basis, rows in groups
        ]
        return lifted[0] if len(lifted) == 1 else torch.cat(lifted)
