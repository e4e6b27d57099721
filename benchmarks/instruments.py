"""Real instruments, from their files as they are and with default settings, beside the usual methods."""

import argparse
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
from PIL import Image

from benchmarks.peers import total_variation
from benchmarks.scenes import operator_for, print_table
from genrecon.engine import Engine
from genrecon.operators import array_id
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request
from genrecon.schema.result import Result

Row = list[object]
Save = Callable[[str, list[Array]], None]


def solved(
    engine: Engine, shape: tuple[int, ...], y: Array, sensing: dict, *arrays: Array, **fields: Any
) -> tuple[Result, float]:
    request = Request(
        model="natural", shape=(1, *shape), measurements=y.ravel(), sensing=sensing, seed=0, **fields
    )
    start = time.perf_counter()
    result = engine.reconstruct(request, *arrays)
    return result, time.perf_counter() - start


def remarks(result: Result) -> str:
    return ", ".join(notice.code for notice in result.summary.warnings)


def decibels(found: Array, reference: Array, peak: float) -> float:
    return float(10 * np.log10(peak**2 / np.mean((found - reference) ** 2)))


def camera(engine: Engine, data: Path, save: Save) -> Iterator[Row]:
    """98 readings a block; the error on the other 11, over their spread."""
    file, pictures = np.load(data / "camera.npz"), []
    used, held = file["A"][:98], file["A"][98:]
    for name in (key for key in file if key.startswith("y_")):
        sensing = {"kind": "matrix", "id": array_id(used), "block": 33}
        result, seconds = solved(engine, (264, 264), file[name][..., :98], sensing, used)
        check = operator_for(sensing | {"id": array_id(held)}, result.images, None, held)
        predicted = check.measure(result.images[0]) + result.summary.resolved.offset[0]
        error = np.sqrt(np.mean((predicted - file[name][..., 98:].ravel()) ** 2)) / file[name].std()
        pictures.append(result.images[0, 0] / result.span[1])
        yield [f"camera, {name[2:]}", "genrecon", f"{error:.3f}", seconds, remarks(result)]
    save("camera", pictures)


def tooth(engine: Engine, data: Path, save: Save) -> Iterator[Row]:
    """Every 8th view with paired bins, against filtered back-projection of all views, on the middle 216²."""
    with h5py.File(data / "tooth.h5") as file:
        counts, dark, white = (file[f"exchange/{name}"][:, 0] for name in ("data", "data_dark", "data_white"))
        angles = file["exchange/theta"][:]
    sinogram = (
        -np.log((counts - dark.mean(0)) / (white.mean(0) - dark.mean(0))).reshape(len(angles), -1, 2).mean(2)
    )

    def sensing(every: int) -> dict:
        return {"kind": "radon", "angles": angles[::every].tolist(), "centre": (296.2 - 0.5) / 2, "bins": 320}

    def back_projected(every: int) -> Array:
        operator, views = operator_for(sensing(every), np.zeros((1, 1, 256, 256)), None), sinogram[::every]
        lag = np.fft.fftfreq(1024, 1 / 1024)
        ramp = np.where(lag % 2, -1 / (np.pi * lag + (lag == 0)) ** 2, 0.25 * (lag == 0))
        filtered = np.fft.irfft(np.fft.rfft(views, 1024) * np.fft.rfft(ramp))[:, :320]
        return (
            operator.adjoint(filtered.reshape(1, -1)).reshape(256, 256) * operator.scale * np.pi / len(views)
        )

    reference, middle = back_projected(1), (slice(20, -20),) * 2
    peak = float(reference[middle].max())

    def score(image: Array) -> float:
        return decibels(image.reshape(256, 256)[middle], reference[middle], peak)

    yield ["tooth", "back-projection", score(back_projected(8)), "", ""]
    operator = operator_for(sensing(8), np.zeros((1, 1, 256, 256)), None)

    def smooth(weight: float) -> tuple[float, float, Array]:
        start, steps = time.perf_counter(), total_variation(operator, sinogram[::8].ravel(), weight * peak)
        course = [(score(image), time.perf_counter() - start, image) for image in islice(steps, 200)]
        best = max(each[0] for each in course)
        return next(each for each in course if each[0] > best - 0.05)

    quality, seconds, smoothed = max(map(smooth, (0.003, 0.01, 0.03, 0.1)), key=lambda each: each[0])
    yield ["tooth", "total variation, best weight", quality, seconds, ""]
    for effort in ("fast", "normal"):
        for _ in range(2):  # The second run finds the operator built, as total variation does.
            result, seconds = solved(engine, (256, 256), sinogram[::8], sensing(8), effort=effort)
        yield ["tooth", f"genrecon, {effort}", score(result.images), seconds, remarks(result)]
    save(
        "tooth",
        [each.reshape(256, 256) / peak for each in (back_projected(8), smoothed, result.images, reference)],
    )


def head(engine: Engine, data: Path, save: Save) -> Iterator[Row]:
    """64 of 256 lines, 24 of them central, against the root sum of squares inside sigpy's maps."""
    import sigpy
    import sigpy.mri

    coils = scipy.io.loadmat(data / "head.mat")["data"].transpose(2, 0, 1)
    reference = np.linalg.norm(coils, axis=0)
    mask = np.zeros((256, 256), bool)
    mask[116:140] = True
    mask[np.random.default_rng(0).choice(np.flatnonzero(~mask[:, 0]), 40, replace=False)] = True
    kspace = sigpy.fft(coils, axes=(1, 2)) * mask
    start = time.perf_counter()
    maps = sigpy.mri.app.EspiritCalib(kspace, show_pbar=False).run()
    calibration, inside, peak = time.perf_counter() - start, abs(maps).sum(0) > 0, float(reference.max())

    def score(image: Array) -> float:
        return decibels(abs(image).reshape(256, 256)[inside], reference[inside], peak)

    def sparse(weight: float) -> tuple[float, float, Array]:
        start = time.perf_counter()
        app = sigpy.mri.app.L1WaveletRecon(kspace, maps, weight * peak, max_iter=100, show_pbar=False)
        course = []
        while not app.alg.done():
            app.alg.update()
            course.append((score(app.x), calibration + time.perf_counter() - start, abs(app.x)))
        best = max(each[0] for each in course)
        return next(each for each in course if each[0] > best - 0.05)

    quality, seconds, wavelet = max(map(sparse, (3e-4, 1e-3, 3e-3)), key=lambda each: each[0])
    yield ["head", "sigpy's L1-wavelet, best weight", quality, seconds, ""]
    sensing = {"kind": "fourier", "mask": array_id(mask), "centered": True, "coils": "auto"}
    for effort in ("fast", "normal"):
        engine = Engine()  # so that its time includes finding the coil maps
        result, seconds = solved(engine, (256, 256), kspace[:, mask], sensing, mask, effort=effort)
        yield ["head", f"genrecon, {effort}", score(result.images), seconds, remarks(result)]
    filled = np.linalg.norm(sigpy.ifft(kspace, axes=(1, 2)), axis=0)
    save(
        "head",
        [each.reshape(256, 256) / (0.6 * peak) for each in (filled, wavelet, result.images, reference)],
    )


def lensless(engine: Engine, data: Path, save: Save) -> Iterator[Row]:
    """There is no truth, so this only makes the picture, beside a Wiener filter's."""
    file = np.load(data / "lensless.npz")
    psf, frame = file["psf"] / file["psf"].sum(), file["y"]
    sensing = {"kind": "convolution", "kernel": array_id(psf), "boundary": "zeros"}
    result, seconds = solved(engine, frame.shape, frame, sensing, psf)
    padding = [(side // 2, side // 2) for side in frame.shape]
    transfer = np.fft.rfft2(np.fft.ifftshift(np.pad(psf, padding)))
    spectrum = (
        np.fft.rfft2(np.pad(frame, padding, "linear_ramp")) * transfer.conj() / (abs(transfer) ** 2 + 1e-4)
    )
    wiener = np.fft.irfft2(spectrum)[tuple(slice(before, -after) for before, after in padding)]
    save("lensless", [each / np.quantile(each, 0.999) for each in (frame, wiener, result.images[0, 0])])
    yield ["lensless", "genrecon", "", seconds, remarks(result)]


def single_pixel(engine: Engine, data: Path, save: Save) -> Iterator[Row]:
    """Simulated at 128², scored after the best scale and shift."""
    scene = np.asarray(Image.open(data / "set11/cameraman.tif").convert("L").resize((128, 128))) / 255
    random, pictures = np.random.default_rng(0), [scene]

    def score(result: Result, truth: Array) -> float:
        fitted = np.polyval(np.polyfit(result.images.ravel(), truth.ravel(), 1), result.images[0, 0])
        pictures.append(fitted)
        return decibels(fitted, truth, 1.0)

    sensing = {"kind": "bernoulli", "seed": 0, "values": "binary"}
    light, gain, offset = 2000.0, 0.37, 9e5
    photons = random.poisson(light * operator_for(sensing, scene[None, None], 3000).measure(scene))
    known = {"gain": gain * light, "offset": offset, "poisson_factor": gain}
    for name, fields in (
        ("calibrated", known),
        ("gain and offset unknown", {"gain": "auto", "offset": "auto"}),
    ):
        result, seconds = solved(
            engine, scene.shape, gain * photons + offset, sensing, noise="poisson", **fields
        )
        yield ["0/1 patterns, m = 3,000", name, score(result, scene), seconds, remarks(result)]
    save("single-pixel", pictures)
    sensing = {"kind": "bernoulli", "seed": 0, "values": "binary", "block": 4}
    contrasty = scene**3
    photons = random.poisson(20 * operator_for(sensing, scene[None, None], 8 * 32 * 32).measure(contrasty))
    for noise in ("gaussian", "poisson"):
        result, seconds = solved(engine, scene.shape, photons / 20, sensing, noise=noise)
        yield ["4 × 4 blocks, few photons", noise, score(result, contrasty), seconds, remarks(result)]


INSTRUMENTS = {each.__name__: each for each in (camera, tooth, head, lensless, single_pixel)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with camera.npz, tooth.h5, head.mat and the rest")
    parser.add_argument("--only", nargs="+", default=list(INSTRUMENTS), choices=list(INSTRUMENTS))
    parser.add_argument("--out", type=Path, default=Path("out/instruments"), help="for the pictures")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    engine = Engine()

    def save(name: str, pictures: list[Array]) -> None:
        strip = (255 * np.hstack(pictures).clip(0, 1)).round().astype(np.uint8)
        Image.fromarray(strip).save(args.out / f"{name}.jpg", quality=88)

    rows = (row for name in args.only for row in INSTRUMENTS[name](engine, args.data, save))
    print_table(["data", "method", "score", "seconds", "warnings"], rows)


if __name__ == "__main__":
    main()
