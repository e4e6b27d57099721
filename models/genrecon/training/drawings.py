"""Synthetic training pictures: dead-leaves scenes (Lee, Mumford and Huang, 2001) with gratings and text.

Photographs hold few clean edges, regular stripes or black backgrounds. Charts, phantoms, fabrics and
microscope images are made of them.
"""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

from genrecon.schema.arrays import Array

SIDE = 192


def drawing(random: np.random.Generator) -> Array:
    """One scene as uint8 [3, SIDE, SIDE]."""
    dark = random.random() < 0.3
    canvas = np.zeros((3, SIDE, SIDE), np.float32) + (0 if dark else _colour(random))
    count = int(np.exp(random.uniform(np.log(8), np.log(150))))
    # Large shapes go first, so that they do not hide the small ones.
    for radius in np.sort(np.exp(random.uniform(np.log(3), np.log(50 if dark else 120), count)))[::-1]:
        _add_leaf(canvas, radius, random)
    if random.random() < 0.2:
        _add_text(canvas, random)
    if dark and random.random() < 0.4:
        _add_spots(canvas, random)
    width = random.uniform(0, 0.9)
    return np.asarray(np.rint(255 * gaussian_filter(canvas, (0, width, width)).clip(0, 1)), np.uint8)


def _colour(random: np.random.Generator) -> Array:
    return (random.uniform(-0.1, 1.1) + random.normal(0, random.uniform(0, 0.25), (3, 1, 1))).clip(0, 1)


def _add_leaf(canvas: Array, radius: float, random: np.random.Generator) -> None:
    """An ellipse or a rectangle, perhaps bent or outlined, with an anti-aliased edge."""
    centre = random.uniform(0, SIDE, 2)
    rows, columns = (
        slice(max(0, int(at - 1.5 * radius)), min(SIDE, int(at + 1.5 * radius) + 2)) for at in centre
    )
    down, across = np.mgrid[rows, columns].astype(np.float32) - centre[:, None, None].astype(np.float32)
    angle = random.uniform(0, np.pi) * (random.random() < 0.8)
    along, normal = (
        across * np.cos(angle) + down * np.sin(angle),
        down * np.cos(angle) - across * np.sin(angle),
    )
    normal += random.normal(0, 0.3) * (random.random() < 0.5) * along**2 / radius
    thickness = max(0.5, radius * random.uniform(0.1, 1) ** 2)
    if random.random() < 0.5:
        depth = np.minimum(radius - abs(along), thickness - abs(normal))
    else:
        level = np.hypot(along / radius, normal / thickness)
        depth = (1 - level) * level / (np.hypot(along / radius**2, normal / thickness**2) + 1e-6)
    fill = _fill(along, normal, radius, random)
    if random.random() < 0.25:
        fill = fill + (random.uniform(1, 4) - depth).clip(0, 1) * (_colour(random) ** 2 - fill)
    behind = canvas[:, rows, columns]
    behind += (depth + 0.5).clip(0, 1) * (fill - behind)


def _fill(along: Array, normal: Array, radius: float, random: np.random.Generator) -> Array:
    """A flat colour, a ramp, a grating or a plaid, with or without grain."""
    base = _colour(random)
    fill = base + np.zeros_like(along)
    if random.random() < 0.5:
        fill = fill + random.normal(0, 0.15) * (along + random.normal() * normal) / radius
    if radius > 8 and random.random() < 0.45:
        for _ in range(1 + (random.random() < 0.25)):
            angle, period = random.uniform(0, np.pi), np.exp(random.uniform(np.log(2.6), np.log(16)))
            place = along * np.cos(angle) + normal * np.sin(angle)
            ripple = np.sin(random.normal(0, 0.05) * along + random.normal(0, 0.05) * normal)
            wave = np.sin(2 * np.pi * (place + random.uniform(0, 5) * ripple) / period + random.uniform(0, 7))
            sharpness = random.uniform(0.3, period / 3)
            contrast = random.uniform(0.03, 0.4) * (1 + random.normal(0, 0.15, (3, 1, 1)))
            fill = fill + contrast * np.tanh(sharpness * wave) / np.tanh(sharpness)
    if random.random() < 0.5:
        grain = gaussian_filter(random.standard_normal(along.shape), random.uniform(0.3, 2))
        fill = fill + random.uniform(0, 0.06) * grain
    return np.asarray(fill)


def _add_text(canvas: Array, random: np.random.Generator) -> None:
    size, sheet = int(random.integers(9, 36)), Image.new("L", (SIDE, SIDE))
    letters = list(string.ascii_letters + string.digits + " " * 10)
    lines = "\n".join("".join(random.choice(letters, 40)) for _ in range(SIDE // size))
    ImageDraw.Draw(sheet).multiline_text((0, 0), lines, 255, ImageFont.load_default(size))
    if random.random() < 0.6:
        canvas[:] = _colour(random)
    ink = (canvas.mean() < 0.5) + random.normal(0, 0.15, (3, 1, 1))
    canvas += np.asarray(sheet) / 255 * (ink.clip(0, 1) - canvas)


def _add_spots(canvas: Array, random: np.random.Generator) -> None:
    points = (random.random((SIDE, SIDE)) < random.uniform(0.001, 0.01)) * random.random((SIDE, SIDE))
    spots = gaussian_filter(points, random.uniform(0.5, 2.5))
    canvas *= random.random() < 0.3
    canvas += (0.5 + _colour(random) / 2) * spots / max(spots.max(), 1e-6)
