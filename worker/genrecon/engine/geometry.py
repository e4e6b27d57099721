"""Finds a scanner's axis, a blur's size and angle, and how far the scene goes on beyond the image."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from genrecon.diagnostics.conventions import log_misfit
from genrecon.engine.job import Compute, JobSteps
from genrecon.engine.operators import AS_DECLARED, LIGHT, Description, Geometry, Operators
from genrecon.operators import Operator
from genrecon.operators.base import Margins
from genrecon.operators.convolution import is_even
from genrecon.schema.arrays import Upload, dense
from genrecon.schema.request import Request
from genrecon.schema.sensing import Convolution, Radon
from genrecon.solvers import sinogram, spectrum
from genrecon.solvers.kernel_fit import fitted_warp, reach, warped

# The most that is added at each end of a side: a share of it, and pixels under a blur.
WIDEST, WIDEST_BLUR = 0.25, 48
# By how much margins must lower the log of a scan's misfit. Fitted on Set14 and on synthetic scenes.
BETTER = 0.85
# From the first of these ridges to the second, the outer pixels of a sane image grow by at most this factor.
RIDGES, RIM, SANE = (1e-3, 1e-7), 16, 1.2


def found(request: Request, arrays: tuple[Upload, ...], operators: Operators) -> JobSteps[Geometry]:
    spec, y, widest = request.sensing, request.measurements, widest_margins(request)
    if isinstance(spec, Convolution):
        return (yield from _of_blur(request, spec, arrays, operators, widest))
    if not isinstance(spec, Radon):
        return AS_DECLARED
    axis = partial(sinogram.rotation_axis, spec.views(y, request.image_shape), np.array(spec.angles))
    tight = Geometry(centre=(yield Compute(axis, y.size > LIGHT)) if spec.centre is None else None)
    if not any(widest):
        return tight
    # The detector may have missed no more than the image's corners, as in a simulation.
    wide, target, misfits = tight._replace(margins=widest), _telling(request, operators), []
    for each in (tight, wide):
        ready, known = yield from operators.prepared(Description.of(request, arrays, geometry=each))
        rest = spectrum.flat_fit(ready.operator, target)[1]
        misfits.append((yield from log_misfit(ready.operator, known, rest)))
    return wide if misfits[1] + BETTER < misfits[0] else tight


def widest_margins(request: Request) -> Margins:
    """What `found` gives at most."""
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


def _of_blur(
    request: Request, spec: Convolution, arrays: tuple[Upload, ...], operators: Operators, widest: Margins
) -> JobSteps[Geometry]:
    """A mirrored or periodic scene is a simulation's, whose kernel is exact."""
    if spec.boundary in ("reflect", "circular"):
        return AS_DECLARED
    kernel, y, warp = np.array(dense(arrays[0]), float, ndmin=3), request.measurements, None
    if spec.stride == 1:
        if spec.boundary is None and is_even(kernel):
            ready, _ = yield from operators.prepared(Description.of(request, arrays))
            if _inverts(ready.operator, _telling(request, operators)):
                return AS_DECLARED
        warp = yield Compute(partial(fitted_warp, kernel, y.reshape(-1, *request.image_shape)), True)
    down, across = reach(kernel if warp is None else warped(kernel, warp))
    return Geometry((min(widest[0], down), min(widest[1], across)), warp=warp)


def _telling(request: Request, operators: Operators) -> Tensor:
    """[1, m]: one image's readings. The first may be blank."""
    y = max(request.measurements, key=np.std)
    return torch.tensor(y / (abs(y).max() or 1), dtype=torch.float32, device=operators.device)[None]


def _inverts(operator: Operator, target: Tensor) -> bool:
    """Whether the inverse filter gives a sane image, which takes the right boundary and next to no noise."""
    _, rest = spectrum.flat_fit(operator, target)
    images = torch.cat(
        [operator.adjoint(operator.precondition(rest, rest.new_full((1, 1), each))) for each in RIDGES]
    )
    images.view(-1, *operator.shape)[..., RIM:-RIM, RIM:-RIM] = 0
    rough, exact = images.norm(dim=1).tolist()
    return bool(exact < SANE * rough)
