"""What the faults of real instruments cost under default settings, beside readings without them."""

import argparse
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import convolve, gaussian_filter

from benchmarks.scenes import operator_for, print_table, psnr, read_pictures, score, with_noise
from genrecon.engine import Engine
from genrecon.operators import array_id
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request

SIDE, MARGIN, DECIBELS = 128, 32, 45
FRAME = np.s_[..., MARGIN:-MARGIN, MARGIN:-MARGIN]
DOWN, ACROSS = (np.mgrid[: SIDE + 2 * MARGIN, : SIDE + 2 * MARGIN] + 0.5 - MARGIN) / SIDE - 0.5

# A name, the truth, y, the operator's description and its arrays.
Case = tuple[str, Array, Array, dict[str, Any], tuple[Array, ...]]


def noisy(y: Array) -> Array:
    return with_noise(y, DECIBELS)[0]


def blur(scenes: Array) -> Iterator[Case]:
    truth, kernel = scenes[FRAME], np.eye(9) / 9
    sensing, mirror = {"kind": "convolution", "kernel": array_id(kernel)}, {"boundary": "reflect"}
    y = noisy(operator_for(sensing, truth, None, kernel).measure(truth))
    yield "motion blur, mirrored at the edges and declared so", truth, y, sensing | mirror, (kernel,)
    y = noisy(convolve(scenes, kernel[None, None])[FRAME])
    yield "the scene goes on beyond the frame", truth, y, sensing, (kernel,)
    yield "the same, declared as mirrored", truth, y, sensing | mirror, (kernel,)
    hot = np.random.default_rng(0).random(y.shape) < 0.001
    yield "the same undeclared, and one pixel in 1,000 is hot", truth, np.where(hot, 1, y), sensing, (kernel,)
    lit = np.where((abs(DOWN + 0.2) < 0.12) & (abs(ACROSS - 0.1) < 0.15), 3, scenes)
    lit[..., 120:122, 60:62] = 30
    clipped = (y + convolve(lit - scenes, kernel[None, None])[FRAME]).clip(max=1)
    yield "a window and a lamp, which the sensor clips", lit[FRAME].clip(max=1), clipped, sensing, (kernel,)


def defocus(scenes: Array) -> Iterator[Case]:
    disc = np.hypot(*np.mgrid[-3:4, -3:4]) < 3.6
    truth, kernel = scenes[FRAME], disc / disc.sum()
    sensing, y = (
        {"kind": "convolution", "kernel": array_id(kernel)},
        convolve(scenes, kernel[None, None])[FRAME],
    )
    yield "defocus", truth, noisy(y), sensing, (kernel,)
    yield (
        "saved as a JPEG of quality 75",
        truth,
        np.stack([as_jpeg(each) for each in noisy(y)]),
        sensing,
        (kernel,),
    )
    grain = gaussian_filter(np.random.default_rng(0).normal(size=y.shape), (0, 0, 0.7, 0.7))
    yield "smoothed noise of 0.01", truth, noisy(y) + 0.01 * grain / grain.std(), sensing, (kernel,)


def wrong_kernels(scenes: Array) -> Iterator[Case]:
    down, across = (np.mgrid[:136, :136] - 67.5) / 8

    def pixels(shape: Array) -> Array:
        return shape.reshape(17, 8, 17, 8).sum((1, 3)) / shape.sum()

    def line(length: float, degrees: float) -> Array:
        turned = (across - 1j * down) * np.exp(-1j * np.radians(degrees))
        return pixels((abs(turned.real) < length / 2) & (abs(turned.imag) < 0.5))

    motion, small, large = line(11, 30), *(pixels(np.hypot(down, across) < each) for each in (4, 4.4))
    for name, actual, declared in (
        ("motion over 11 pixels", motion, motion),
        ("the declared kernel is 8° off", motion, line(11, 22)),
        ("it is a tenth too short", motion, line(10, 30)),
        ("defocus over 9 pixels", large, large),
        ("the declared disc is a tenth too small", large, small),
    ):
        y = noisy(convolve(scenes, actual[None, None])[FRAME])
        yield name, scenes[FRAME], y, {"kind": "convolution", "kernel": array_id(declared)}, (declared,)


def as_jpeg(picture: Array) -> Array:
    file = io.BytesIO()
    Image.fromarray((255 * picture[0].clip(0, 1)).round().astype(np.uint8)).save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file)) / 255


def ct(scenes: Array) -> Iterator[Case]:
    sensing = {"kind": "radon", "angles": list(range(0, 180, 5)), "bins": SIDE}

    def case(name: str, radius: float = 0.45, added: Array | float = 0.0, **geometry: Any) -> Case:
        disc = scenes * (np.hypot(DOWN, ACROSS) < radius)
        views = operator_for(sensing | geometry, disc, None).measure(disc).reshape(len(disc), -1, SIDE)
        declared = sensing | {"angles": geometry.get("angles", sensing["angles"])}
        return name, disc[FRAME], noisy(views) + views.mean() * added, declared, ()

    yield case("CT, 36 views")
    yield case("the axis is 2 bins off", centre=SIDE / 2 + 1.5)
    yield case(
        "the source drifts by 2% of the mean reading", added=np.random.default_rng(0).normal(0, 0.02, (36, 1))
    )
    yield case("one bin reads 20% of it too high", added=0.2 * (np.arange(SIDE) == 40))
    yield case("the object is 1.4 times as wide as the detector", radius=0.7)
    yield case("CT, 180 views", angles=list(range(180)))
    stripes = np.random.default_rng(0).normal(0, 0.01, SIDE)
    yield case("each bin is off by 1% of the mean reading", added=stripes, angles=list(range(180)))


def mri(scenes: Array) -> Iterator[Case]:
    truth = (scenes * (np.hypot(DOWN, ACROSS) < 0.45))[FRAME]
    mask = np.repeat(np.fft.fftfreq(SIDE)[:, None] > -0.1, SIDE, 1)
    sensing = {"kind": "fourier", "mask": array_id(mask)}
    for name, phase in (
        ("partial Fourier MRI, 60%", 0),
        ("with a smooth phase", (1 + 3 * DOWN + 8 * ACROSS**2)[FRAME]),
    ):
        y = operator_for(sensing, truth, None, mask).measure(truth * np.exp(1j * phase))
        yield name, truth, noisy(y), sensing, (mask,)
    spikes = np.isin(np.arange(y.shape[1]), np.random.default_rng(0).integers(y.shape[1], size=3))
    yield (
        "and three spikes of a tenth of the echo",
        truth,
        noisy(y) + 0.1 * abs(y).max() * spikes,
        sensing,
        (mask,),
    )


def single_pixel(scenes: Array) -> Iterator[Case]:
    truth, sensing, time = scenes[FRAME], {"kind": "hadamard", "order": "sequency"}, np.linspace(0, 1, 4096)
    signed = operator_for(sensing, truth, len(time)).measure(truth)
    y = noisy(signed) + signed[:, :1]
    yield "0/1 Hadamard patterns, 25%", truth, y, sensing, ()
    yield "the lamp drifts by 1%", truth, y * (1 + 0.01 * (time + np.sin(9 * time) / 2)), sensing, ()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="a folder, such as Set11")
    parser.add_argument("--images", type=int, default=4)
    instruments = {each.__name__: each for each in (blur, defocus, wrong_kernels, ct, mri, single_pixel)}
    parser.add_argument("--only", nargs="+", choices=instruments, default=instruments)
    args = parser.parse_args()
    scenes = np.concatenate(read_pictures(args.pictures, side=SIDE + 2 * MARGIN)[: args.images])
    engine = Engine()

    def row(
        name: str, truth: Array, y: Array, sensing: dict[str, Any], arrays: tuple[Array, ...]
    ) -> list[object]:
        fields = {"model": "natural", "shape": truth.shape[1:], "sensing": sensing, "seed": 0}
        result = engine.reconstruct(Request(measurements=y.reshape(len(y), -1), **fields), *arrays)
        if result.summary.resolved.saturation:
            # What is brighter than white cannot be known, so only the picture is scored.
            return [name, psnr(result.images.clip(max=1), truth), ""]
        return [name, psnr(result.images, truth), float(np.median(score(result, truth)["ratio"]))]

    rows = (row(*case) for name in args.only for case in instruments[name](scenes))
    print_table(["readings", "dB", "estimated / true MSE"], rows)


if __name__ == "__main__":
    main()
