"""The radial pattern of k-space, on the Cartesian grid."""

import numpy as np

from genrecon.schema.arrays import Array


def radial_mask(side: int, share: float, turn: float = 0.0) -> Array:
    """The fewest spokes through zero frequency, which is at [0, 0], that sample `share` of the grid.

    `turn` is the first spoke's angle, as a share of that between two spokes.
    """
    along, mask, spokes = np.linspace(-side / 2 + 1, side / 2 - 1, 4 * side), np.zeros((side, side), bool), 0
    while mask.mean() < share:
        spokes, mask = spokes + 1, np.zeros_like(mask)
        angles = np.pi * (np.arange(spokes)[:, None] + turn) / spokes
        mask[tuple(np.rint(along * wave(angles)).astype(int) for wave in (np.sin, np.cos))] = True
    return mask
