"""A generator as large as a block: each block is sampled as an image, and the results are joined."""

import math

import numpy as np

from genrecon.diagnostics.chains import DIVERGED, OK, STUCK
from genrecon.engine.pooling import Chains
from genrecon.engine.refining import Pictures
from genrecon.schema.arrays import Array
from genrecon.schema.base import Shape
from genrecon.schema.request import Request
from genrecon.schema.sensing import block_grid


def for_each_block(request: Request, block: Shape) -> Request:
    blocks = math.prod(block_grid(request.image_shape, block))
    return request.model_copy(
        update={
            "shape": block,
            "sensing": request.sensing.model_copy(update={"block": None}),
            "measurements": request.measurements.reshape(blocks * len(request.measurements), -1),
        }
    )


def joined(chains: Chains, pictures: Pictures, shape: Shape, block: Shape) -> tuple[Chains, Pictures]:
    """A whole image's chain has its blocks' latents in a row, and the sum of their losses."""
    _, down, across = block_grid(shape, block)

    def by_image(array: Array) -> Array:
        return array.reshape(-1, down * across, *array.shape[1:])

    def in_a_row(array: Array) -> Array:
        moved = np.moveaxis(by_image(array), 1, 3)
        return moved.reshape(*moved.shape[:3], -1)

    def tiled(array: Array) -> Array:
        grid = array.reshape(-1, down, across, math.prod(array.shape[1:-1]) * block[0], *block[1:])
        planes = grid.transpose(0, 3, 1, 4, 2, 5).reshape(len(grid), -1, down * block[1], across * block[2])
        return planes[:, :, : shape[1], : shape[2]].reshape(len(grid), *array.shape[1:-1], -1)

    status = by_image(chains.status)
    stuck = np.where((status == STUCK).mean(1) > 0.5, STUCK, OK)
    whole = Chains(
        np.where((status == DIVERGED).any(1), DIVERGED, stuck),
        in_a_row(chains.latents),
        by_image(chains.losses).sum(1),
        # The first feature is a block's brightness.
        in_a_row(chains.features[..., :1]),
        by_image(chains.acceptance).mean(1),
        np.median(by_image(chains.step_size), 1),
        tiled(chains.decoded),
    )
    # A block need not hold both black and white, so only a fault in most of them counts.
    fits = by_image(pictures.fits).mean(1) > 0.1
    image, variance, mean = (tiled(each) for each in (pictures.image, pictures.variance, pictures.mean))
    return whole, Pictures(image, variance, by_image(pictures.noise).mean(1), fits, mean)
