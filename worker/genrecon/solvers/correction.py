"""A model's corrector: a network that was trained on the solver's own errors.

It gives the part of the error that can be foreseen, and the size of the rest at each pixel. It was trained
on random operators of every kind, which it tells apart only by the traits in its conditions.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.solvers import admm, spectrum
from genrecon.solvers.admm import Solved
from genrecon.solvers.rows import redone
from genrecon.solvers.span import Span
from genrecon.solvers.splitting import Problem, turned
from genrecon.solvers.steps import Pass, Steps

# In cycles a pixel: where the conditions say how much of the image A sees.
FREQUENCIES = (1 / 20, 1 / 8, 1 / 3)
# In levels: the unit of the correction and of the error.
USUAL_ERROR = 0.2
# Of the planes that show how the solver fared, whose usual size is 1.
LARGEST = 6.0
# Where A keeps the coarse image and drops the detail, the error is larger than foreseen by this share.
UNSEEN_DETAIL = 0.75
# Where A only weakens it, whole cycles leave this share less, if the noise is below `EXACT`. Fitted on Set14.
RESTORED_DETAIL, EXACT = 0.75, 0.003
# It was not trained where A sees less than this, or on brighter images, and its correction there is noise.
LEAST_SHARE, BRIGHTEST = 0.005, 2.0
# The share of pixels that may be brighter all the same.
HIGHLIGHTS = 0.003
# It overlooks the texture of an image whose bulk takes up less than this share of the span.
FAINT = 0.45
# More cycles than this change the errors too little to be trained on.
MOST_CYCLES = 4


def question(problem: Problem, gain: Tensor, solved: Solved, channels: int, span: Span) -> Pass:
    """For a corrector of that many `channels`. `gain` is `Responses.gain`, and `span` is to fill its range.

    The planes are the image, what the denoiser last removed, and how the last round differs from the image.
    """
    operator, (image, state, level, share, cycles) = problem.operator, solved
    signs = state.removed / state.sigma, 8 * (state.image - image) / level
    images = (
        1.5 * span.inwards(image).clamp(-BRIGHTEST, BRIGHTEST),
        *(span.phase.removed(each, 0).clamp(-LARGEST, LARGEST) for each in signs),
    )
    planes = torch.cat(
        [each.view(-1, *problem.plane_shape).expand(-1, channels, -1, -1) for each in images], 1
    )
    noise = problem.typical_noise.sqrt()
    bands = spectrum.band_of(gain.new_tensor(FREQUENCIES), operator.shape)
    seen = gain.view(operator.shape[0], -1).mean(0)[bands].sqrt()
    kind = [
        operator.multiplexes,
        operator.has_spectral_gaps,
        (problem.plane_shape[0] == 3) - operator.is_complex,
    ]
    traits = torch.cat([2 * seen - 1, gain.new_tensor([*kind, math.log(min(cycles, MOST_CYCLES))])])
    conditions = [
        (level / span.half).clamp(min=0.03).log() / 2,
        share.clamp(min=LEAST_SHARE).log() / 2 + 1,
        (30 * noise / level).clamp(max=100).log1p() / 2,
        traits.expand(len(level), -1),
    ]
    # An image may have several rows of planes.
    return Pass(planes, torch.cat(conditions, 1).repeat_interleave(len(planes) // len(level), 0), "corrector")


class Correction(NamedTuple):
    """How one group of images uses the network, which has that many `channels`."""

    known: spectrum.Responses
    channels: int

    def error(self, problem: Problem, solved: Solved) -> Steps[Tensor]:
        """[rows, 1]: the root mean square of the error that it foresees."""
        _, variance = yield from self._foreseen(solved.span(problem.operator), problem, solved, 1)
        return variance.mean(1, keepdim=True).sqrt()

    def corrected(self, problem: Problem, solved: Solved, passes: int) -> Steps[tuple[Tensor, Tensor]]:
        """The image [rows, n], and the variance [rows, parts × pixels] of its error.

        A complex image's parts are along its phase and across it.
        """
        operator, span = problem.operator, solved.span(problem.operator)
        # Where the errors are aliasing, a correction gains next to nothing on photographs and can harm scans.
        if operator.multiplexes or operator.has_spectral_gaps:
            return solved.image, (yield from self._foreseen(span, problem, solved, 1))[1]
        change, variance = yield from self._foreseen(span, problem, solved, passes)
        glaring = span.inwards(solved.image).abs() > BRIGHTEST
        familiar = (solved.share > LEAST_SHARE) & (glaring.float().mean(1, keepdim=True) < HIGHLIGHTS)
        image = solved.image + familiar * span.phase.restored(change, 0)
        read = min(1, operator.m / math.prod(operator.shape)) / (1 + problem.typical_noise / EXACT**2)
        factor = 1 + UNSEEN_DETAIL * self.known.brightness
        factor = factor * (1 - RESTORED_DETAIL * (solved.cycles >= 1) * self.known.brightness * read)
        return (yield from admm.consistent(problem, image, solved.level)), factor * variance

    def _foreseen(
        self, span: Span, problem: Problem, solved: Solved, passes: int
    ) -> Steps[tuple[Tensor, Tensor]]:
        """Beside bright highlights the rest of an image looks flat, so it gets a second, closer look."""
        bulk = Span.of_bulk(solved.image, solved.level, span.phase)
        found = yield from self._seen_in(span, problem, solved, passes)
        _, closer = yield from redone(
            bulk.half < FAINT * span.half, found, self._seen_in, bulk, problem, solved, 1
        )
        return found[0], found[1].maximum(closer)

    def _seen_in(
        self, span: Span, problem: Problem, solved: Solved, passes: int
    ) -> Steps[tuple[Tensor, Tensor]]:
        asked = question(problem, self.known.gain, solved, self.channels, span)
        total = solved.image.new_zeros(())
        for turn in range(passes):
            total = total + (yield from turned(asked, 7 * turn % 8))
        change, log_error = (total / passes).split([self.channels, 1], 1)
        change = change.mean(1, keepdim=True) if problem.plane_shape[0] < 3 else change
        unit, rows = USUAL_ERROR * solved.level, len(solved.level)
        return unit * change.reshape(rows, -1), (unit * log_error.reshape(rows, -1).exp()).square()
