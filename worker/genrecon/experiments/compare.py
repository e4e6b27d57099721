"""GD against SGLD from one start (the paper's sections 5.2 and 5.3), beside this service's defaults."""

import numpy as np
from matplotlib.figure import Figure

from genrecon.engine import Engine
from genrecon.experiments import trials
from genrecon.experiments.report import Report, table
from genrecon.experiments.trials import OnProgress, Paper, Settings
from genrecon.files.pictures import tile, to_picture
from genrecon.schema.arrays import Array
from genrecon.schema.sampler import CsSgld, Gd


def compare(
    engine: Engine, name: str, images: int, ratio: float | None, settings: Settings, on_progress: OnProgress
) -> Report:
    model = engine.registry.load(name)
    paper = Paper.nearest(model)
    ratio = ratio or paper.ratio
    drawn = trials.draw_trials(model, ratio, images, settings.seed)
    requests = [trial.as_published(spec, settings) for spec in (Gd, CsSgld) for trial in drawn]
    results = trials.run_all(engine, requests + [trial.request() for trial in drawn], on_progress)

    truth = np.stack([trial.truth for trial in drawn])
    gd, sgld, refined = np.split(trials.pictures(results, truth[0]), 3)
    found = {
        "start": trials.decode(model, np.stack([trial.start for trial in drawn])),
        "GD": gd,
        "SGLD": sgld,
        "defaults, unrefined": trials.pictures(results[2 * images :], truth[0], "sampler_mean"),
        "defaults": refined,
    }
    errors = {method: trials.errors(pictures, truth) for method, pictures in found.items()}
    published = {"GD": f"{paper.gd}", "SGLD": f"{paper.sgld}"}
    text = (
        f"`{name}`: {images} generated images, m = {trials.measurement_count(model, ratio)}, "
        f"{settings.describe(model)}. Mean squared error on [0, 1] ± its standard error.\n\n"
        + table(
            ["method", "measured", f"the paper, on {paper.data}"],
            [
                [method, trials.summarise(error), published.get(method, "")]
                for method, error in errors.items()
            ],
        )
        + f"\nSGLD beats GD on {(errors['SGLD'] < errors['GD']).sum()} of {images} images. "
        f"Its error less GD's is {trials.summarise(errors['SGLD'] - errors['GD'])}.\n"
    )
    panels = {"truth": truth} | {
        f"{method}\nMSE {trials.summarise(errors[method])}": pictures for method, pictures in found.items()
    }
    return Report(f"compare-{name}", text, _figure(panels), {"truth": truth, **found})


def _figure(panels: dict[str, Array]) -> Figure:
    figure = Figure(figsize=(2.6 * len(panels), 3.2), layout="constrained")
    for axes, (title, pictures) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        grid = to_picture(tile(pictures, gap=1, fill=1), (-1, 1))
        axes.imshow(grid.convert("RGB"), interpolation="nearest")
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    return figure
