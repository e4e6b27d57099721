"""Whether y was measured with the declared operator, or with one of the usual alternatives.

Each candidate gets a log likelihood ratio against chance. Without a generator it is Whittle's: the
back-projection of an image's readings has a steep spectrum, and that of unrelated numbers a flat one.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from genrecon.inverse.marginal import Marginal
from genrecon.operators import Operator
from genrecon.schema import sensing as kinds
from genrecon.schema.base import Shape
from genrecon.solvers import spectrum

# Another convention is named if its evidence is this many times the declared one's, and clear of chance.
BETTER = 1.1
# Under a generator, the evidence that lifts a request above chance, and that by which another must win.
SOME, CLEAR = 1.0, 6.0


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


def spectral(operator: Operator, known: spectrum.Responses, target: Tensor, noise: Tensor) -> Evidence:
    """`noise` [images, 1] is the declared variance, or 0."""
    unit = target.square().mean(1, keepdim=True).sqrt().clamp(min=1e-30)
    rest = spectrum.flat_fit(operator, (target / unit).float())[1]

    def steepness(periodograms: Tensor) -> Tensor:
        levels = periodograms / known.noise + 1e-20
        mean = levels @ known.counts / known.counts.sum()
        return (mean[:, None] / levels).log() @ known.counts / 2

    found, usual = steepness(spectrum.periodogram(operator, rest)), steepness(known.signal[1:2])
    # Each band adds its gain times χ²/2, in the readings and again in the simulated noise.
    chance = known.gain.sum().expand_as(found)
    varies = rest.square().mean(1) > 1e-6 + 3 * (noise / unit**2)[:, 0]
    unexplained = varies & (found < 3 * chance + 0.01 * usual) & (usual > 20 * chance)
    return Evidence(found * varies, 6 * chance, unexplained, varies, rest.square().mean(1) <= 1e-8)


def under_generator(found: Marginal, drowned: Tensor) -> Evidence:
    """`drowned` [images] marks those whose declared noise hides the signal."""
    margin, usual, testable = found.margin[:, 0], found.usual_margin[:, 0], ~found.uniform[:, 0] & ~drowned
    unexplained = testable & (margin < SOME) & (usual > 2 * CLEAR)
    return Evidence(
        margin * testable,
        torch.full_like(margin, CLEAR),
        unexplained,
        testable & (margin < 0.8 * usual),
        found.uniform[:, 0],
    )


def verdicts(own: Evidence, rivals: Mapping[str, Evidence]) -> list[Verdict]:
    bar = BETTER * own.log_ratio.clamp(min=0) + own.clear
    ratios = torch.stack([bar, *(rival.log_ratio for rival in rivals.values())]).nan_to_num(-torch.inf)
    names = [None, *rivals]
    rows = zip(own.unexplained.tolist(), ratios.argmax(0).tolist(), own.uniform.tolist(), strict=True)
    return [Verdict(not unexplained, names[best], uniform) for unexplained, best, uniform in rows]


def alternatives(spec: kinds.Sensing, shape: Shape, unexplained: bool) -> Iterator[tuple[str, kinds.Sensing]]:
    """The descriptions that differ in one setting. Another random stream is tried only if y is `unexplained`."""
    choices: dict[str, tuple[object, ...]] = {}
    if isinstance(spec, kinds.Flattened):
        channels = (spec.block_shape(shape) if isinstance(spec, kinds.Blockwise) else shape)[0]
        choices["layout"] = get_args(kinds.Layout) if channels > 1 else ("chw", "column-major")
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
