"""`natural` beside total variation, DPIR and DiffPIR, whose settings are tuned for each operator: image and
time.

All run in this process, on the same operators, and deepinv's two with our denoiser in the same precision.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter
from skimage.data import shepp_logan_phantom
from skimage.transform import resize
from torch import Tensor

from benchmarks import peers
from benchmarks.scenes import (
    kept,
    operator_for,
    print_table,
    psnr,
    read_pictures,
    usual_operators,
    with_noise,
)
from genrecon.engine import Engine
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request

# Blur has noise at this ratio in dB, which every method is told. The other operators have none.
BLUR_NOISE = 40
ROUNDS = {"DPIR": (8, 24, 72), "DiffPIR": (20, 100), "total variation": (300,)}
GRIDS = {
    "DPIR": [
        {"first": a, "last": b, "weight": c} for a, b, c in product((0.2, 0.6), (0.01, 0.04), (0.23, 1.0))
    ],
    "DiffPIR": [{"zeta": a, "weight": b} for a, b in product((0.3, 1.0), (1.0, 7.0))],
    "total variation": [{"weight": each} for each in (1e-5, 3e-4, 1e-3)],
}


class Problem:
    def __init__(self, engine: Engine, truth: Array, name: str) -> None:
        self.engine, self.truth = engine, truth
        self.sensing, m, self.arrays = usual_operators(truth.shape[2])[name]
        self.operator = operator_for(self.sensing, truth, m, *self.arrays)
        self.y, self.noise = with_noise(self.operator.measure(truth), BLUR_NOISE if name == "blur" else None)

    def _timed(self, solve: Callable[[], Array]) -> tuple[float, float]:
        start = time.perf_counter()
        images = solve()
        return psnr(images.clip(0, 1), self.truth), (time.perf_counter() - start) / len(images)

    def _denoised(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """On a GPU the peers' passes are replayed as graphs too."""
        denoiser, graphs = self.engine.warm("natural").denoiser, self.engine.graphs
        kind, pixels = (denoiser, noisy.shape), noisy[0, 0].numel()
        replayed = graphs and graphs.repeat(kind, len(noisy), pixels, denoiser, lambda: (noisy, sigma))
        return denoiser(noisy, sigma) if replayed is None else replayed

    def ours(self, effort: str) -> tuple[float, float]:
        fields = {"shape": self.truth.shape[1:], "noise_std": self.noise, "effort": effort, "seed": 0}
        request = Request(model="natural", measurements=self.y, sensing=self.sensing, **fields)
        return self._timed(lambda: self.engine.reconstruct(request, *self.arrays).images)

    def peer(self, method: str, rounds: int, settings: dict[str, float]) -> tuple[float, float]:
        if method == "total variation":
            steps = peers.total_variation(self.operator, self.y, **settings)
            return self._timed(lambda: next(islice(steps, rounds, None)))
        solve = peers.dpir if method == "DPIR" else peers.diffpir
        noise = self.noise / self.operator.scale
        return self._timed(partial(solve, self._denoised, self.operator, self.y, noise, rounds, **settings))


def curves(engine: Engine, tuning: Array, truth: Array, name: str) -> dict[str, list[tuple[float, float]]]:
    """Each method's dB and seconds an image, at rising effort."""
    trial, problem = Problem(engine, tuning, name), Problem(engine, truth, name)
    for effort in ("fast", "normal") * 2 if engine.graphs else ("fast",):  # Graphs come with the second job.
        problem.ours(effort)
    problem.peer("DPIR", 3, GRIDS["DPIR"][0])
    found = {"genrecon": [problem.ours(effort) for effort in ("fast", "normal")]}
    for method, grid in GRIDS.items():
        best = max(grid, key=lambda settings: trial.peer(method, max(24, ROUNDS[method][0]), settings)[0])
        found[method] = [problem.peer(method, rounds, best) for rounds in ROUNDS[method]]
    return found


def drawings(side: int) -> Iterator[tuple[str, Array]]:
    page, random = Image.new("L", (side, side), 255), np.random.default_rng(1)
    words = "Compressed sensing\nrecovers images\nfrom a few linear\nmeasurements, 0123\n" * 3
    ImageDraw.Draw(page).multiline_text((3, 0), words, 0, ImageFont.load_default(13))
    down, across = np.mgrid[:side, :side] - side / 2 + 0.5
    star = gaussian_filter(1.0 * (np.sin(18 * np.arctan2(down, across)) > 0), 0.5)
    spots = gaussian_filter(1.0 * (random.random((side, side)) < 0.003), 1.2)
    phantom = resize(shepp_logan_phantom(), (side, side), order=0)
    yield from {
        "text": np.asarray(page) / 255,
        "Siemens star": star,
        "phantom": phantom,
        "spots": spots / spots.max(),
    }.items()


def unlike_photographs(engine: Engine, picture: Array, name: str) -> list[float]:
    problem = Problem(engine, picture[None, None], name)
    smooth = max(problem.peer("total variation", 300, settings)[0] for settings in GRIDS["total variation"])
    return [problem.ours("normal")[0], smooth]


def plot(results: dict[str, dict], file: Path) -> None:
    figure, axes = plt.subplots(2, 3, figsize=(10, 5.5), layout="constrained", sharex=True)
    for axis, (name, methods) in zip(axes.flat, results.items(), strict=True):
        for method, points in methods.items():
            axis.semilogx(*np.array(points).T[::-1], "o-", label=method)
        axis.set_title(name)
    axes[0, 0].legend()
    figure.supxlabel("seconds an image")
    figure.supylabel("PSNR, dB")
    figure.savefig(file, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tuning", type=Path, help="a folder of photographs on which the peers are tuned")
    parser.add_argument("photographs", type=Path, help="another, on which all are scored")
    parser.add_argument("--images", type=int, default=6)
    parser.add_argument("--side", type=int, default=128)
    parser.add_argument("--out", type=Path, default=Path("out/peers"), help="finished cells are kept here")
    args = parser.parse_args()
    engine, names = Engine(), [name for name in usual_operators(args.side) if name != "CT"]
    tuning = np.concatenate(read_pictures(args.tuning, side=args.side)[1:4])
    truth = np.concatenate(read_pictures(args.photographs, side=args.side)[: args.images])
    results = {name: kept(args.out, name, partial(curves, engine, tuning, truth, name)) for name in names}
    plot(results, args.out / "quality-against-time.png")

    def row(name: str, methods: dict[str, list]) -> list[object]:
        quality, seconds = max(point for method in ("DPIR", "DiffPIR") for point in methods[method])
        ours = next((time for score, time in methods["genrecon"] if score >= quality), None)
        best = [max(points)[0] for points in list(methods.values())[1:]]
        return [
            name,
            *(point[0] for point in methods["genrecon"]),
            *best,
            f"{seconds / ours:.1f}×" if ours else "not reached",
        ]

    header = ["operator", "`fast`", "`normal`", *GRIDS, "sooner at the better peer's best"]
    print_table(header, (row(*each) for each in results.items()))
    shown = ("blocks", "MRI", "CT")

    def drawn(title: str, picture: Array) -> list[str]:
        cells = (
            kept(args.out, f"{title}-{name}", partial(unlike_photographs, engine, picture, name))
            for name in shown
        )
        return [title, *(f"{ours:.1f} / {theirs:.1f}" for ours, theirs in cells)]

    print_table(["ours / total variation", *shown], (drawn(*each) for each in drawings(args.side)))


if __name__ == "__main__":
    main()
