"""Completes what a request leaves open: a scanner's axis, and how far the scene goes on beyond the image."""

import math

import numpy as np
import torch
from torch import Tensor

from genrecon.diagnostics.conventions import log_misfit
from genrecon.engine.job import JobSteps
from genrecon.engine.operators import Description, Operators
from genrecon.operators import Operator
from genrecon.operators.base import Margins
from genrecon.operators.convolution import is_even
from genrecon.schema.arrays import Array, Upload, dense
from genrecon.schema.request import Request
from genrecon.schema.sensing import Convolution, Radon
from genrecon.solvers import sinogram, spectrum

# The most that is added at each end of a side: a share of it, and pixels under a blur.
WIDEST, WIDEST_BLUR = 0.25, 48
# The share of a kernel that may fall beyond the margins, where the scene is taken as mirrored.
TAIL = 0.005
# By how much margins must lower the log of a scan's misfit. Fitted on Set14 and on synthetic scenes.
BETTER = 0.85
# From the first of these ridges to the second, the outer pixels of a sane image grow by at most this factor.
RIDGES, RIM, SANE = (1e-3, 1e-7), 16, 1.2


def with_axis(request: Request) -> Request:
    spec = request.sensing
    assert isinstance(spec, Radon)
    centre = sinogram.rotation_axis(
        spec.views(request.measurements, request.image_shape), np.array(spec.angles)
    )
    return request.model_copy(update={"sensing": spec.model_copy(update={"centre": centre})})


def widest_margins(request: Request) -> Margins:
    """What `margins` gives at most."""
    spec, (_, height, width) = request.sensing, request.image_shape
    down, across = int(WIDEST * height), int(WIDEST * width)
    if isinstance(spec, Convolution) and spec.boundary is None:
        return min(down, WIDEST_BLUR), min(across, WIDEST_BLUR)
    if isinstance(spec, Radon):
        views = spec.views(request.measurements, request.image_shape)
        # The image's shadow ends at these bins, unless the detector does so first.
        centre, radius = spec.axis(views.shape[2]), math.hypot(height, width) / 2
        if sinogram.is_truncated(views[:, :, max(0, int(centre - radius)) : int(centre + radius) + 2]):
            return down, across
    return 0, 0


def margins(request: Request, arrays: tuple[Upload, ...], operators: Operators) -> JobSteps[Margins]:
    """How much of the scene around the image the readings show too."""
    widest = widest_margins(request)
    if not any(widest):
        return widest
    y = max(request.measurements, key=np.std)  # The first image may be blank.
    target = torch.tensor(y / (abs(y).max() or 1), dtype=torch.float32, device=operators.device)[None]
    if isinstance(request.sensing, Convolution):
        kernel = np.array(dense(arrays[0]), float, ndmin=3)
        if request.sensing.stride == 1 and is_even(kernel):
            ready, _ = yield from operators.prepared(Description.of(request, arrays))
            if _inverts(ready.operator, target):
                return 0, 0
        down, across = (_reach(abs(kernel).sum((0, axis))) for axis in (2, 1))
        return min(widest[0], down), min(widest[1], across)
    # The detector may have missed no more than the image's corners, as in a simulation.
    misfits = []
    for each in ((0, 0), widest):
        ready, known = yield from operators.prepared(Description.of(request, arrays, margins=each))
        misfits.append(
            (yield from log_misfit(ready.operator, known, spectrum.flat_fit(ready.operator, target)[1]))
        )
    return widest if misfits[1] + BETTER < misfits[0] else (0, 0)


def _inverts(operator: Operator, target: Tensor) -> bool:
    """Whether the inverse filter gives a sane image, which takes the right boundary and next to no noise."""
    _, rest = spectrum.flat_fit(operator, target)
    images = torch.cat(
        [operator.adjoint(operator.precondition(rest, rest.new_full((1, 1), each))) for each in RIDGES]
    )
    images.view(-1, *operator.shape)[..., RIM:-RIM, RIM:-RIM] = 0
    rough, exact = images.norm(dim=1).tolist()
    return bool(exact < SANE * rough)


def _reach(profile: Array) -> int:
    """How far from its centre a kernel has more than a faint tail."""
    by_distance = np.bincount(abs(np.arange(len(profile)) - len(profile) // 2), profile)
    return int(np.searchsorted(by_distance.cumsum(), (1 - TAIL) * profile.sum()))
