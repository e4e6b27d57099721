"""Whether a model meets the paper's assumptions (section 5.1), and the step size that its theory allows."""

import numpy as np
import torch
from matplotlib.figure import Figure

from genrecon.experiments.assumptions import Line, measure_pairs, measure_slopes, step_bound, supporting_line
from genrecon.experiments.report import Report, table
from genrecon.experiments.trials import measurement_count
from genrecon.operators import build
from genrecon.priors.folder import Model
from genrecon.priors.generator import differentiable
from genrecon.schema.arrays import Array
from genrecon.schema.sensing import Gaussian


@torch.no_grad()
def constants(
    model: Model,
    device: torch.device,
    *,
    pairs: int,
    matrices: int,
    jacobians: int,
    ratio: float,
    beta: float,
    seed: int,
) -> Report:
    name, shape, d = model.manifest.name, model.manifest.generated.shape, model.manifest.generated.latent
    assert model.generator is not None
    generator, m = differentiable(model.generator, device), measurement_count(model, ratio)
    random = np.random.default_rng(seed)

    def tensor(array: Array) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=device)

    operators = [tensor(build(Gaussian(seed=seed + k), shape, m).matrix()) for k in range(matrices)]
    z, other = tensor(random.standard_normal((2, pairs, d)))
    free = measure_pairs(generator, z, other, [None, *operators])
    based = measure_pairs(generator, z, other[:1].expand_as(z), [None, *operators])
    latents, directions = tensor(random.standard_normal((2, jacobians, d)))
    slopes = measure_slopes(generator, latents, directions, operators)

    # ∇F is twice the pull, since F is a square with no half before it.
    clouds = {
        f"{condition}, {label}": (
            found.squared_distance[rows].ravel(),
            factor * found.alignment[rows].ravel(),
        )
        for condition, found, factor in (("strong smoothness", free, 1), ("dissipativity", based, 2))
        for label, rows in (("without A", slice(1)), ("with A", slice(1, None)))
    }
    lines = {label: supporting_line(*cloud) for label, cloud in clouds.items()}

    iota, kappa = min(slopes.least, free.stretch.min()), max(slopes.greatest, free.stretch.max())
    gain = max(float(torch.linalg.matrix_norm(a, 2)) for a in operators) ** 2
    size = free.size.max()
    estimates = {"ι": iota, "κ": kappa, "B": size, "M": slopes.bend, "‖AᵀA‖": gain}
    sources = {
        "the paper's formulas": ((slopes.bend * size + kappa**2) * gain, kappa**2 * gain),
        "the largest seen": (slopes.curvature, 2 * free.pull[1:].max()),
    }
    bounds = {source: (*pair, *step_bound(*pair, d, beta)) for source, pair in sources.items()}

    text = "\n".join(
        [
            f"`{name}`: {pairs} pairs, {jacobians} Jacobians, {matrices} matrices with m = {m}, "
            f"β = {beta:g}, seed {seed}. Pixels are in [-1, 1].\n",
            table(
                ["condition", "α", "γ", "α > 0"],
                [
                    [label, *map(_short, line), "yes" if line.alpha > 0 else "no"]
                    for label, line in lines.items()
                ],
            ),
            table(list(estimates), [list(map(_short, estimates.values()))]),
            table(
                ["L and D from", "L", "D", "largest η", "r"],
                [[source, *map(_short, row)] for source, row in bounds.items()],
            ),
        ]
    )
    arrays = {
        "lines": list(lines.values()),
        "estimates": list(estimates.values()),
        "bounds": list(bounds.values()),
        **{label: np.stack(cloud) for label, cloud in clouds.items()},
    }
    return Report(f"constants-{name}", text, _figure(clouds, lines), arrays)


def _short(value: float) -> str:
    return f"{value:.3g}"


def _figure(clouds: dict[str, tuple[Array, Array]], lines: dict[str, Line]) -> Figure:
    figure = Figure(figsize=(9, 7), layout="constrained")
    for axes, (label, (v, u)) in zip(figure.subplots(2, 2).flat, clouds.items(), strict=True):
        alpha, gamma = lines[label]
        ends = np.array([v.min(), v.max()])
        axes.plot(v, u, ".", alpha=0.3)
        axes.plot(ends, alpha * ends - gamma, label=f"α = {alpha:.3g}, γ = {gamma:.3g}")
        axes.set(title=label, xlabel="v = ‖z − z′‖²", ylabel="u")
        axes.legend()
    return figure
