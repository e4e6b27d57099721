"""The phase transition: the error of GD and of SGLD as m/n grows (the paper's figure 4)."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from genrecon.engine import Engine
from genrecon.experiments import trials
from genrecon.experiments.report import Report, table
from genrecon.experiments.trials import OnProgress, Settings
from genrecon.schema.arrays import Array
from genrecon.schema.sampler import CsSgld, Gd

RATIOS = (0.2, 0.4, 0.6, 0.8, 1.0)
METHODS: dict[str, type[Gd | CsSgld]] = {"GD": Gd, "SGLD": CsSgld}


def phase(
    engine: Engine,
    name: str,
    ratios: Sequence[float],
    matrices: int,
    images: int,
    settings: Settings,
    on_progress: OnProgress,
) -> Report:
    """Each matrix has its own images and starts, which are the same at every ratio."""
    model = engine.registry.load(name)
    drawn = [
        trial
        for ratio in ratios
        for matrix in range(matrices)
        for trial in trials.draw_trials(model, ratio, images, settings.seed + matrix)
    ]
    requests = [trial.as_published(spec, settings) for spec in METHODS.values() for trial in drawn]
    truth = np.stack([trial.truth for trial in drawn])
    found = trials.pictures(trials.run_all(engine, requests, on_progress), truth[0])
    errors = trials.errors(found.reshape(len(METHODS), *truth.shape), truth).reshape(
        len(METHODS), len(ratios), -1
    )

    text = (
        f"`{name}`: {matrices} × {images} (matrices × generated images) at each ratio, "
        f"{settings.describe(model)}. Mean squared error on [0, 1] ± its standard error.\n\n"
    ) + table(
        ["m/n", "m", *METHODS],
        [
            [f"{ratio:g}", str(trials.measurement_count(model, ratio)), *map(trials.summarise, row)]
            for ratio, row in zip(ratios, errors.swapaxes(0, 1), strict=True)
        ],
    )
    arrays = {"ratios": ratios, **dict(zip(METHODS, errors, strict=True))}
    return Report(f"phase-{name}", text, _figure(name, ratios, errors), arrays)


def _figure(name: str, ratios: Sequence[float], errors: Array) -> Figure:
    figure = Figure(figsize=(5.5, 4), layout="constrained")
    axes = figure.subplots()
    for method, error in zip(METHODS, errors, strict=True):
        (line,) = axes.plot(ratios, np.ma.masked_invalid(error).mean(1), "o-", label=method)
        axes.plot(ratios, error, ".", color=line.get_color(), alpha=0.25)
    axes.set(xlabel="m/n", ylabel="mean squared error on [0, 1]", title=name)
    axes.set_ylim(bottom=0)
    axes.legend()
    return figure
