"""Whether y was measured with the declared operator, or with one of the usual alternatives.

Each candidate gets a log likelihood ratio against chance, under a Gaussian prior: the generator's, or that of
natural images.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.inverse.marginal import Marginal
from genrecon.operators import Operator
from genrecon.schema import sensing as kinds
from genrecon.schema.base import Shape
from genrecon.solvers import spectrum
from genrecon.solvers.splitting import Problem
from genrecon.solvers.steps import Steps
from genrecon.solvers.wiener import wiener

# Another convention is named if it divides the variance of what is left unexplained by this.
BETTER = 1.3
# y is unexplained below this share of the usual evidence, less what a right request may lose by bad luck.
SHARE, LUCK = 0.15, 4.75
# What the likeness of the three channels adds, which a wrong operator keeps.
COLOUR_SHARE = 0.25
# Under a generator, y is unexplained if undeclared noise makes up this share of its variance.
MOSTLY_NOISE = 0.55
# The least evidence by which another convention must win.
CLEAR = 6.0
# The declared seed must beat an arbitrary one by this much evidence a reading, and by this share of its own.
DECOY_LEAD, DECOY_SHARE = 0.07, 0.28
# With this much evidence a reading under any seed, the image is so smooth that the seed hardly matters.
SMOOTH = 1.2
# Of the Wiener estimate that measures the misfit. The ridge makes it tolerate some noise.
RIDGE, ITERATIONS = 0.3, 4


class Evidence(NamedTuple):
    """[images] each."""

    log_ratio: Tensor
    clear: Tensor  # a difference that chance does not make
    unexplained: Tensor  # bool: y looks unrelated to the operator
    doubtful: Tensor  # bool: it is worth trying alternatives
    uniform: Tensor  # bool: a uniform image explains y exactly


class Verdict(NamedTuple):
    explained: bool = True
    better: str | None = None  # the setting that explains y far better
    uniform: bool = False

    @property
    def fits(self) -> bool:
        return self.explained and self.better is None


def log_misfit(operator: Operator, known: spectrum.Responses, rest: Tensor) -> Steps[Tensor]:
    """[rows]: log yᵀ K⁻¹ y under the Gaussian prior of natural images, less that under a white prior.

    `rest` is what `flat_fit` leaves of y.
    """
    ones = torch.ones_like(rest[:, :1])
    state = yield from wiener(Problem(operator, rest, RIDGE * ones), known, ones, ITERATIONS)
    white = (operator.precondition(rest, RIDGE * ones) * rest).sum(1).clamp(min=1e-30)
    return torch.log(((state.dual * rest).sum(1) / white).clamp(min=1e-12))


def spectral(
    operator: Operator, known: spectrum.Responses, baseline: Tensor, target: Tensor, noise: Tensor
) -> Steps[Evidence]:
    """`baseline` is the misfit of `known.examples`, and `noise` [images, 1] the declared variance, or 0."""
    unit = target.square().mean(1, keepdim=True).sqrt().clamp(min=1e-30)
    rest = spectrum.flat_fit(operator, (target / unit).float())[1]
    found, (chance, usual) = (yield from log_misfit(operator, known, rest)), baseline
    power, half = rest.square().mean(1), operator.m / 2
    share = SHARE + COLOUR_SHARE * (operator.shape[0] == 3)
    varies = power > 1e-6 + 3 * (noise / unit**2)[:, 0]
    unexplained = (
        varies & (chance - found < share * (chance - usual)) & (half * (chance - usual) > 10 * CLEAR)
    )
    clear = torch.full_like(found, max(CLEAR, half * math.log(BETTER)))
    return Evidence(half * (chance - found) * varies, clear, unexplained, varies, power <= 1e-8)


def under_generator(found: Marginal, declared: Tensor) -> Evidence:
    """`declared` [images, 1] is the noise's variance, or 0."""
    margin, usual = found.margin[:, 0], found.usual_margin[:, 0]
    testable = (~found.uniform & (found.spread > 3 * declared))[:, 0]
    noisy = ((found.noise > 2 * declared + MOSTLY_NOISE * found.spread) & (found.support > 2 * CLEAR))[:, 0]
    unexplained = testable & (noisy | (margin < SHARE * usual - LUCK) & (usual > 2 * CLEAR))
    return Evidence(
        margin * testable,
        torch.full_like(margin, CLEAR),
        unexplained,
        testable & (margin < 0.8 * usual),
        found.uniform[:, 0],
    )


def decoy(spec: kinds.Sensing, shape: Shape, m: int) -> kinds.Sensing | None:
    """Another seed, where a wrong one still explains y better than chance: a mask is read in order."""
    if isinstance(spec, kinds.Mask) and spec.seed is not None and 10 * m < 9 * math.prod(shape):
        return spec.model_copy(update={"seed": spec.seed ^ 0x5EED})
    return None


def against_decoy(own: Evidence, other: Evidence, m: int) -> Evidence:
    """y is also unexplained if it is little likelier under its own seed than under an arbitrary one."""
    lead = (DECOY_SHARE * own.log_ratio).clamp(min=DECOY_LEAD * m) - LUCK
    tested = (own.log_ratio != 0) & (other.log_ratio < SMOOTH * m)
    return own._replace(unexplained=own.unexplained | tested & (own.log_ratio < other.log_ratio + lead))


def verdicts(own: Evidence, rivals: Mapping[str, Evidence]) -> list[Verdict]:
    bar = (own.log_ratio.clamp(min=0) + own.clear).where(own.doubtful, torch.inf)
    ratios = torch.stack([bar, *(rival.log_ratio for rival in rivals.values())]).nan_to_num(-torch.inf)
    names = [None, *rivals]
    rows = zip(own.unexplained.tolist(), ratios.argmax(0).tolist(), own.uniform.tolist(), strict=True)
    return [Verdict(not unexplained, names[best], uniform) for unexplained, best, uniform in rows]


def alternatives(spec: kinds.Sensing, shape: Shape, unexplained: bool) -> Iterator[tuple[str, kinds.Sensing]]:
    """The descriptions that differ in one setting.

    Another random stream is tried only if y is `unexplained`. A square image's transpose is as plausible as
    the image, so it is not tried.
    """
    choices: dict[str, tuple[object, ...]] = {}
    if isinstance(spec, kinds.Flattened):
        channels = (spec.block_shape(shape) if isinstance(spec, kinds.Blockwise) else shape)[0]
        visible = shape[1] != shape[2] or getattr(spec, "block", None) is not None
        planar = ("chw", "column-major") if visible else ("chw",) * (spec.layout == "hwc")
        choices["layout"] = (*planar, "hwc") if channels > 1 else planar
    if isinstance(spec, kinds.Hadamard) and spec.order != "random":
        spec = spec.model_copy(update={"order": spec.order or ("natural" if spec.indices else "sequency")})
        choices["order"] = ("sequency", "natural", "walsh", "cake-cutting")
    if isinstance(spec, kinds.Fourier):
        choices["centered"] = (False, True)
    if isinstance(spec, kinds.Bernoulli):
        choices["values"] = ("signs", "binary")
    if isinstance(spec, kinds.Gaussian) and unexplained:
        choices["transposed"] = (False, True)
        choices["rng"] = ("numpy", "numpy-pcg64", "torch-cpu") if spec.seed < 2**32 else ()
    for field, values in choices.items():
        for value in values:
            if value != getattr(spec, field):
                written = str(value).lower() if isinstance(value, bool) else f'"{value}"'
                yield f"sensing.{field} {written}", spec.model_copy(update={field: value})
