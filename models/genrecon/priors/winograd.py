"""A DCGAN's doublings by Winograd's minimal filtering (Toom-Cook), for CPUs without AVX-512.

Along each axis, a 4-tap stride-2 transposed convolution is two 2-tap convolutions. Toom-Cook does one of
those on a tile of t values with t + 1 multiplications instead of 2t: evaluate both polynomials at t + 1
points, multiply, interpolate. For 4 × 4 tiles that is 25 channel mixings instead of 64. Neighbouring tiles'
outputs overlap, and one gather-and-sum adds them up and lays them out for the next layer.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from genrecon.priors.folded import FoldedDcgan, PullBack, relu_adjoint
from genrecon.priors.networks import Dcgan, centre
from genrecon.schema.arrays import Array

# Larger tiles have larger weights, which pay only if each is used for at least this many rows.
MIN_ROWS = 8
# With fewer input channels, the transforms cost more than they save.
MIN_CHANNELS = 32


def _evaluation(tile: int, terms: int) -> Array:
    """From a polynomial's coefficients to its values at `tile` finite points and at infinity."""
    finite = np.vander([0.0, 1.0, -1.0, 0.5][:tile], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])


def _both_axes(matrix: Array) -> Tensor:
    return torch.tensor(np.kron(matrix, matrix), dtype=torch.float32)


@cache
def _transforms(tile: int) -> tuple[Tensor, Tensor]:
    """Evaluation of an input tile, and interpolation of its output."""
    return _both_axes(_evaluation(tile, tile)), _both_axes(np.linalg.inv(_evaluation(tile, tile + 1)))


class Sums(NamedTuple):
    """A 0/1 matrix that adds rows: output row k is the sum of rows sources[offsets[k]:offsets[k + 1]]."""

    sources: Tensor
    offsets: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        return embedding_bag(self.sources, rows, self.offsets, mode="sum", include_last_offset=True)


def _sums(targets: Array, sources: Array, count: int) -> Sums:
    offsets = np.concatenate([[0], np.bincount(targets, minlength=count).cumsum()])
    ordered = sources[np.argsort(targets, kind="stable")]
    return Sums(torch.tensor(ordered, dtype=torch.int32), torch.tensor(offsets, dtype=torch.int32))


def _slots(batch: int, side: int, tile: int) -> Array:
    """[batch, side, side]: each pixel's row when rows run over (place in tile, image, tile)."""
    tiles = side // tile
    rows = np.arange(batch * side * side).reshape(tile, tile, batch, tiles, tiles)
    return rows.transpose(2, 3, 0, 4, 1).reshape(batch, side, side)


def _overlap_add(batch: int, side: int, tile: int, slots: Array) -> tuple[Sums, Sums]:
    """From a layer's products to the rows `slots` (−1 drops a pixel) of its output, and the adjoint."""
    tiles = side // tile
    shape = (1, 1, batch, side, side, 4, 4) if tile == 1 else (tile + 1, tile + 1, batch, tiles, tiles, 2, 2)
    i, j, image, down, across, p, q = np.indices(shape, sparse=True)
    framed = np.pad(slots, ((0, 0), (1, 1), (1, 1)), constant_values=-1)
    targets = framed[image, 2 * (down * tile + i) + p, 2 * (across * tile + j) + q].ravel()
    used = np.flatnonzero(targets >= 0)
    return _sums(targets[used], used, int(slots.max()) + 1), _sums(used, targets[used], len(targets))


class Stage(NamedTuple):
    tile: int
    weight: Tensor  # [points, in, 4 * out]; for tile 1, [in, 16 * out]
    scatter: Sums
    gather: Sums


def _mix(matrix: Tensor, rows: Tensor) -> Tensor:
    return matrix @ rows.view(matrix.shape[1], -1)


class WinogradDcgan(FoldedDcgan):
    def __init__(self, network: Dcgan) -> None:
        super().__init__(network, torch.device("cpu"), torch.float32)
        side = 4 << len(self.doublings)
        # Under a pointwise head, pixels that the crop removes need not be assembled.
        self._kept = self.shape[1:] if self.pointwise else (side, side)
        self._weight = cache(self._transform_weight)
        self._stages = lru_cache(64)(self._make_stages)

    def _transform_weight(self, index: int, tile: int) -> Tensor:
        weight = self.doublings[index].weight
        if tile == 1:
            return weight.permute(0, 2, 3, 1).flatten(1).contiguous()
        taps = weight.unflatten(3, (2, 2)).unflatten(2, (2, 2)).permute(2, 4, 0, 3, 5, 1).reshape(4, -1)
        return torch.mm(_both_axes(_evaluation(tile, 2)), taps).view((tile + 1) ** 2, len(weight), -1)

    def _tile(self, index: int, batch: int) -> int:
        if len(self.doublings[index].weight) < MIN_CHANNELS:
            return 1
        return next((tile for tile in (4, 2) if batch * ((4 << index) // tile) ** 2 >= MIN_ROWS), 1)

    def _make_stages(self, batch: int) -> tuple[Tensor, Tensor, list[Stage]]:
        tiles = [self._tile(index, batch) for index in range(len(self.doublings))]
        slots = [_slots(batch, 4 << index, tile) for index, tile in enumerate(tiles)]
        side, (height, width) = 4 << len(tiles), self._kept
        slots.append(np.full((batch, side, side), -1))
        kept = np.arange(batch * height * width).reshape(batch, height, width)
        slots[-1][:, centre(side, height), centre(side, width)] = kept
        stages = [
            Stage(tile, self._weight(index, tile), *_overlap_add(batch, 4 << index, tile, slots[index + 1]))
            for index, tile in enumerate(tiles)
        ]
        leave = torch.tensor(slots[0].ravel())
        return leave.argsort(), leave, stages

    def body(self, features: Tensor) -> tuple[Tensor, PullBack]:
        batch = len(features)
        enter, leave, stages = self._stages(batch)
        rows, inputs = features.view(batch * 16, -1).index_select(0, enter), []
        for (tile, weight, scatter, _), layer in zip(stages, self.doublings, strict=True):
            inputs.append(rows)
            if tile == 1:
                products = rows @ weight
            else:
                evaluate, interpolate = _transforms(tile)
                values = _mix(evaluate, rows).view(len(weight), -1, rows.shape[1])
                products = _mix(interpolate, torch.bmm(values, weight))
            rows = scatter(products.view(-1, len(layer.bias))).add_(layer.bias).relu_()

        def pull_back(grad: Tensor) -> Tensor:
            grad = grad.reshape(-1, grad.shape[-1])
            for (tile, weight, _, gather), below in zip(stages[::-1], inputs[::-1], strict=True):
                products = gather(grad)
                if tile == 1:
                    grad = products.view(len(below), -1) @ weight.T
                else:
                    evaluate, interpolate = _transforms(tile)
                    values = _mix(interpolate.T, products).view(len(weight), -1, weight.shape[2])
                    grad = _mix(evaluate.T, torch.bmm(values, weight.mT)).view_as(below)
                grad = relu_adjoint(grad, below)
            return grad.index_select(0, leave).view_as(features)

        return rows.view(batch, *self._kept, -1), pull_back
