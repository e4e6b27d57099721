"""A dense matrix that measures each block of the image. A whole-image matrix is the case of one block."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from genrecon.operators.backend import Batch, array_namespace
from genrecon.operators.base import Operator
from genrecon.operators.cancelling import pieces
from genrecon.schema.arrays import Array
from genrecon.schema.base import Shape
from genrecon.schema.sensing import block_grid

# Past this rank an eigendecomposition takes seconds and cannot be cancelled, so `dual` iterates instead.
LARGEST_FACTORED = 2048


@dataclass(frozen=True, eq=False)
class Blocks(Operator):
    """y runs over channel, block row, block column and measurement. The padding is known to be zero."""

    block: Shape
    entries: Batch  # [measurements, pixels of a block]

    @property
    def grid(self) -> Shape:
        return block_grid(self.shape, self.block)

    @property
    def m(self) -> int:
        return math.prod(self.grid) * len(self.entries)

    @property
    def direct(self) -> bool:
        return bool(min(self.entries.shape) <= LARGEST_FACTORED)

    @cached_property
    def multiplexes(self) -> bool:
        """True of random patterns, in which neighbouring pixels are unrelated."""
        xp, some = array_namespace(self.entries), self.entries[:256]
        some = some - xp.mean(some, axis=1, keepdims=True)
        power = xp.sum(some**2, axis=1) + 1e-30
        correlation = xp.sum(some[:, 1:] * some[:, :-1], axis=1) / power
        peak = xp.max(some**2, axis=1) / power
        return bool(xp.mean(correlation**2) < 4 / some.shape[1] and xp.mean(peak) < 0.2)

    @property
    def nbytes(self) -> int:
        # Each kind of block has its own eigenvectors.
        kinds = math.prod(len(self._spans(axis)) for axis in (1, 2)) * self.direct
        return super().nbytes + int(4 * kinds * len(self.entries) * min(self.entries.shape))

    def cut(self, x: Batch) -> Batch:
        """[rows, n] -> [rows × blocks, pixels of a block]."""
        xp, (_, height, width), (channels, down, across) = array_namespace(x), self.shape, self.grid
        planes = xp.reshape(x, (-1, height, width))
        whole = (len(planes), down * self.block[1], across * self.block[2])
        if whole[1:] != (height, width):
            padded = xp.zeros(whole, dtype=x.dtype, device=x.device)
            padded[:, :height, :width] = planes
            planes = padded
        tiles = xp.reshape(planes, (len(x) * channels, self.block[0], down, self.block[1], across, -1))
        return xp.reshape(xp.permute_dims(tiles, (0, 2, 4, 1, 3, 5)), (-1, math.prod(self.block)))

    def join(self, blocks: Batch) -> Batch:
        """The adjoint of `cut`."""
        xp, (_, down, across) = array_namespace(blocks), self.grid
        tiles = xp.permute_dims(xp.reshape(blocks, (-1, down, across, *self.block)), (0, 3, 1, 4, 2, 5))
        planes = xp.reshape(tiles, (-1, down * self.block[1], across * self.block[2]))
        return xp.reshape(planes[:, : self.shape[1], : self.shape[2]], (-1, math.prod(self.shape)))

    def forward(self, x: Batch) -> Batch:
        return (self.cut(x) @ self.entries.T).reshape(len(x), -1)

    def adjoint(self, y: Batch) -> Batch:
        return self.join(y.reshape(-1, len(self.entries)) @ self.entries)

    def matrix(self) -> Array:
        return self.scale * self.entries if self.block == self.shape else super().matrix()

    def prepare(self) -> None:
        _ = self._spectra if self.direct else self._moments

    def precondition(self, residual: Batch, ridge: Batch) -> Batch:
        xp, ridge = array_namespace(residual), ridge[:, :, None, None, None]
        grid = xp.reshape(residual, (len(residual), *self.grid, -1))
        if not self.direct:
            # A Aᵀ is taken as a diagonal plus the rank-one part of the patterns' means (Sherman and
            # Morrison).
            means, norms = self._moments
            scaled, along = grid / (norms + ridge), means / (norms + ridge)
            share = xp.sum(scaled * means, axis=-1, keepdims=True) / (
                1 + xp.sum(along * means, axis=-1, keepdims=True)
            )
            return xp.reshape(scaled - share * along, residual.shape)
        solved = xp.empty_like(grid)
        for rows, columns, values, vectors in self._spectra:
            part = grid[:, :, rows, columns]
            rotated = part @ vectors
            inside = (rotated / (values + ridge)) @ vectors.T
            if len(vectors) > len(values):
                # The ridge magnifies whatever rounding leaves in A's range, so that is taken out twice.
                outside = part - rotated @ vectors.T
                inside = inside + (outside - outside @ vectors @ vectors.T) / ridge
            solved[:, :, rows, columns] = inside
        return xp.reshape(solved, residual.shape)

    @cached_property
    def _moments(self) -> tuple[Batch, Batch]:
        """Each pattern's component along the uniform image, and the squared length of the rest."""
        xp = array_namespace(self.entries)
        means = xp.sum(self.entries, axis=1) / self.entries.shape[1] ** 0.5
        squares = xp.linalg.vector_norm(self.entries, axis=1) ** 2
        return means, xp.maximum(squares - means**2, 1e-3 * squares)

    def _spans(self, axis: int) -> list[tuple[slice, int]]:
        """The whole blocks along an axis and the one that is cut short, each with its length in pixels."""
        whole, rest = divmod(self.shape[axis], self.block[axis])
        spans = [(slice(0, whole), self.block[axis] if whole else 0), (slice(whole, None), rest)]
        return [span for span in spans if span[1]]

    @cached_property
    def _spectra(self) -> list[tuple[slice, slice, Batch, Batch]]:
        """For the inner blocks and each kind of edge block: its place, and the eigenpairs of its A Aᵀ."""
        xp, spectra = array_namespace(self.entries), []
        patterns = xp.reshape(self.entries, (-1, *self.block))
        for (rows, height), (columns, width) in product(self._spans(1), self._spans(2)):
            seen = xp.reshape(patterns[:, :, :height, :width], (len(patterns), -1))
            spectra.append((rows, columns, *_eigenpairs(seen)))
        return spectra


def _eigenpairs(matrix: Batch) -> tuple[Batch, Batch]:
    """Of A Aᵀ, from the smaller Gram matrix. A tall A gives only as many as it has columns."""
    xp, tall = array_namespace(matrix), len(matrix) > matrix.shape[1]
    long = matrix if tall else matrix.T

    def parts() -> Iterator[Batch]:
        return (xp.astype(long[piece], xp.float64) for piece in pieces(*long.shape))

    values, vectors = xp.linalg.eigh(sum(part.T @ part for part in parts()))
    values = xp.clip(values, min=0)
    if not tall:
        return xp.astype(values, matrix.dtype), xp.astype(vectors, matrix.dtype)
    # A direction that rounding alone shows gets a zero vector, and so counts as outside A's range.
    vectors = vectors / xp.where(values > 1e-10 * values[-1], xp.sqrt(values), xp.inf)
    return xp.astype(values, matrix.dtype), xp.concat(
        [xp.astype(part @ vectors, matrix.dtype) for part in parts()]
    )
