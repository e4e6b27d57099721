"""Judges finished chains, and pools those that can be trusted."""

from typing import NamedTuple

import numpy as np

from genrecon.schema.arrays import Array

OK, STUCK, DIVERGED = range(3)
STATUS = ("ok", "stuck", "diverged")

# A chain is stuck if its mean energy is above the best chain's by this share of the latter...
STUCK_SHARE = 0.25
# ...and by this many standard deviations of the energy of a chain in equilibrium.
STUCK_DEVIATIONS = 2.0
# A standard normal latent has a root mean square of 1.
FAR = 3.0
ABSURD = 100.0


class Course(NamedTuple):
    """How each chain went. The leading axes are [image, chain]."""

    energy: Array  # [..., draw], times beta
    start_energy: Array
    latents: Array  # [..., draw, d]


def judge(course: Course, rank: int, reach: float, tuned: bool) -> Array:
    """[image, chain]: OK, STUCK or DIVERGED. `reach` is the root mean square that diffusion explains.

    A generator's output is bounded, so too long a step need not overflow: it throws the chain far from the
    prior, where its image is no better than at the start. With a step size that the user chose, a chain
    beyond the reach of diffusion has to do much better. A tuned one may have been drawn out there by
    measurements of the wrong scale, which is reported as such.
    """
    # In equilibrium, each direction that the data hold adds a half to the energy's mean and to its variance.
    thermal = min(rank, course.latents.shape[3]) / 2
    with np.errstate(all="ignore"):
        level = course.energy.mean(2, dtype=np.float64)
        size = np.sqrt(np.square(course.latents[:, :, -1], dtype=np.float64).mean(2))
        lost = (size > FAR) & (level > course.start_energy.max(1, keepdims=True) + thermal)
        thrown = (size > FAR * reach) & (level > 0.5 * course.start_energy) & (not tuned)
        diverged = lost | thrown | ~np.isfinite(level) | ~(size < (1e6 if tuned else ABSURD))
        best = np.where(diverged, np.inf, level).min(1, keepdims=True)
        stuck = level - best > np.maximum(STUCK_SHARE * best, STUCK_DEVIATIONS * thermal**0.5)
    return np.where(diverged, DIVERGED, np.where(stuck, STUCK, OK))


def winners(course: Course, status: Array, prior_weight: float) -> Array:
    """[image, chain]: true for the restart that ended lowest."""
    with np.errstate(all="ignore"):
        objective = course.energy[:, :, -1] + prior_weight * np.square(course.latents[:, :, -1]).sum(2) / 2
    best = np.where(status == DIVERGED, np.inf, objective).argmin(1)
    return np.asarray(np.arange(status.shape[1]) == best[:, None])
