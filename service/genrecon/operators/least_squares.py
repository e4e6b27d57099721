"""The plain linear estimate, which uses no model of images: what a reconstruction is compared with."""

import math

import numpy as np

from genrecon.operators.base import Operator
from genrecon.schema.arrays import Array

# For an operator of unit norm. It keeps the estimate from amplifying noise that nobody declared.
LEAST_RIDGE = 1e-3
# Of conjugate gradients, for the operators that have no direct solution.
ITERATIONS = 6


def least_squares(operator: Operator, readings: Array, noise_std: float = 0.0) -> Array:
    """[images, C, H, W] from [images, m]: Tikhonov's estimate, drawn towards the best uniform image.

    Of a complex image it is the magnitude.
    """
    folded, growth = operator.to_real(readings)
    y, ones = folded / operator.scale, np.ones((1, math.prod(operator.shape)))
    if operator.support is not None:
        ones = ones * operator.support
    flat = operator.forward(ones)
    level = (y @ flat.T) / (flat @ flat.T + LEAST_RIDGE)
    signal = (y - level * flat).var(axis=1, keepdims=True)
    noise = (growth * noise_std / operator.scale) ** 2
    ridge = LEAST_RIDGE + noise / np.maximum(signal, noise or 1.0)
    images = operator.solve(y, level * ones, ridge, ITERATIONS).reshape(-1, *operator.shape)
    return np.asarray(np.linalg.norm(images, axis=1, keepdims=True) if operator.is_complex else images)
