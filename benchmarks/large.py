"""Speed at real size, warm: by image size, by operator, and through each interface."""

import argparse
import copy
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import httpx
import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.scenes import operator_for, print_table, psnr, usual_operators
from genrecon.cli.local import local_server
from genrecon.client import Client
from genrecon.engine import Engine
from genrecon.engine.device import choose_device
from genrecon.operators import array_id
from genrecon.priors.adaptation import Adaptation
from genrecon.priors.generator import fast_dtype
from genrecon.schema.arrays import Array
from genrecon.schema.request import Request

Row = list[object]
GPU = torch.cuda.is_available()


def photograph(height: int, width: int, mode: str = "L") -> Array:
    with get_sample_data("grace_hopper.jpg") as file:
        return (
            np.atleast_3d(Image.open(file).convert(mode).resize((width, height))).transpose(2, 0, 1)[None]
            / 255
        )


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    """The median. On a GPU, two runs come first, since the second captures the graphs."""
    seconds = []
    for _ in range(2 * GPU):
        work()
    for _ in range(max(repeats, 3 * GPU)):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def blocks(images: Array) -> tuple[Array, dict[str, Any]]:
    """Readings at 10%, and the request's other fields."""
    sensing, (channels, height, width) = {"kind": "gaussian", "seed": 0, "block": 32}, images.shape[1:]
    y = operator_for(sensing, images, 102 * channels * -(-height // 32) * -(-width // 32)).measure(images)
    return y, {"model": "natural", "sensing": sensing, "shape": images.shape[1:]}


def sizes(client: Client) -> Iterator[Row]:
    def sent(images: Array, repeats: int, **more: Any) -> float:
        y, fields = blocks(images)
        return timed(lambda: client.reconstruct(y, **fields, **more), repeats)

    sent(photograph(256, 256), 1, effort="fast")
    for side, repeats in ((64, 3), (256, 3), (512, 1), (1024, 1)):
        image = photograph(side, side)
        yield [f"{side}², grey", sent(image, repeats, effort="fast"), sent(image, repeats)]
    for name, images in (
        ("301 × 477, colour", photograph(301, 477, "RGB")),
        ("64 images of 64² in one job", photograph(64, 64).repeat(64, 0)),
    ):
        yield [name, sent(images, 1, effort="fast"), sent(images, 1)]
    y, fields = blocks(photograph(64, 64))

    def apart(effort: str) -> None:
        for submission in [client.submit(y, **fields, effort=effort) for _ in range(64)]:
            submission.result()

    yield ["the same in 64 jobs", timed(lambda: apart("fast")), timed(lambda: apart("normal"))]
    if GPU:
        y, fields = blocks(photograph(256, 256))
        yield ["64 jobs of 256²", timed(lambda: apart("fast")), timed(lambda: apart("normal"))]
    yield ["2048², colour", sent(photograph(2048, 2048, "RGB"), 1, effort="fast"), ""]


def precisions() -> Iterator[Row]:
    image = photograph(256, 256)
    y, fields = blocks(image)
    for dtype in dict.fromkeys([fast_dtype(choose_device("auto")), torch.float32]):
        solve = Engine(dtype=dtype).reconstruct
        fast, normal = (Request(measurements=y, effort=each, seed=0, **fields) for each in ("fast", "normal"))
        quality = psnr(solve(normal).images, image)
        yield [str(dtype), timed(partial(solve, fast), 3), timed(partial(solve, normal)), quality]


def denoiser(engine: Engine) -> Iterator[Row]:
    """A full batch of 256² images, against the library's product of two large matrices."""
    prior, device = engine.warm("natural"), engine.device

    def each(work: Callable[[], torch.Tensor]) -> float:
        count = 20 if GPU else 2
        return timed(lambda: float([work().flatten()[0] for _ in range(count)][-1]), 3) / count

    square = torch.randn(*[8192 if GPU else 2048] * 2, device=device, dtype=prior.dtype)
    peak = 2 * len(square) ** 3 / each(lambda: square @ square)
    noisy = torch.randn(engine.sizes.batch_pixels // 256**2, 3, 256, 256, device=device)
    sigma = noisy.new_full((len(noisy),), 0.2)
    with FlopCounterMode(display=False) as counter:
        prior.model.denoiser(torch.zeros(1, 3, 256, 256), torch.ones(1))
    plain = copy.deepcopy(prior.model.denoiser).to(device, prior.dtype, memory_format=torch.channels_last)
    for name, network in (("plain PyTorch", plain), ("genrecon", prior.denoiser)):
        seconds = each(partial(network, noisy, sigma)) / len(noisy)
        rate = counter.get_total_flops() / seconds
        yield [name, 1e3 * seconds, f"{rate / 1e12:.3g} of {peak / 1e12:.3g}", f"{rate / peak:.0%}"]


@contextmanager
def learning_timed() -> Iterator[list[float]]:
    """The seconds of the denoiser's forward and backward passes as it adapts, on a CPU."""
    step, seconds = Adaptation._step, []
    with patch.object(
        Adaptation, "_step", step if GPU else lambda self: seconds.append(timed(partial(step, self)))
    ):
        yield seconds


def operators(engine: Engine) -> Iterator[Row]:
    import sigpy.mri

    image, lines = photograph(256, 256), np.zeros((256, 256), bool)
    lines[::4] = lines[116:140] = True
    prior = engine.warm("natural")
    Adaptation(prior.model.denoiser, prior.device, prior.dtype, 0)  # The first one imports much of PyTorch.
    maps = sigpy.mri.birdcage_maps((8, 256, 256))
    coils = {"kind": "fourier", "mask": array_id(lines), "centered": True, "coils": array_id(maps)}
    cases = usual_operators(256) | {"MRI, 8 coils": (coils, None, (lines, maps))}
    blur, _, kernels = cases["blur"]
    cases["blur of 8 bits, boundary unknown"] = blur | {"boundary": None}, None, kernels
    for name, (sensing, m, arrays) in cases.items():
        y = operator_for(sensing, image, m, *arrays).measure(image)
        y = np.round(255 * y) / 255 if "8 bits" in name else y

        def solve(effort: str, y: Array = y, sensing: dict = sensing, arrays: tuple = arrays) -> float:
            request = Request(
                model="natural", shape=(1, 256, 256), measurements=y, sensing=sensing, effort=effort
            )
            start = time.perf_counter()
            engine.reconstruct(request, *arrays)
            return time.perf_counter() - start

        first, fast, before = solve("fast"), timed(partial(solve, "fast")), engine.denoising_seconds
        with learning_timed() as lessons:
            normal = timed(partial(solve, "normal"))
        outside = "" if GPU else f"{1 - (engine.denoising_seconds - before + sum(lessons)) / normal:.0%}"
        yield [name, first, fast, normal, outside]


def interfaces(engine: Engine, client: Client, url: str) -> Iterator[Row]:
    for side in (64, 256, 1024):
        y, fields = blocks(photograph(side, side))
        fields["effort"], repeats = "fast", 3 if side < 1024 else 1

        body = fields | {"measurements": y.tolist()}

        def plain(body: dict = body) -> None:
            job = httpx.post(
                f"{url}/reconstruct", json=body, headers={"Prefer": "wait=120"}, timeout=200
            ).json()
            httpx.get(f"{url}/jobs/{job['id']}/result", timeout=200).raise_for_status().json()

        with TemporaryDirectory() as folder:
            file = Path(folder) / "request.json"
            file.write_text(json.dumps(body))
            command = [sys.executable, "-m", "genrecon.cli", "reconstruct", file, "--out", f"{folder}/x.png"]
            ways = (
                lambda: engine.reconstruct(Request(measurements=y, **fields)),  # noqa: B023
                lambda: client.reconstruct(y, **fields),  # noqa: B023
                plain,
                lambda: subprocess.run([*command, "--url", url], check=True, capture_output=True),  # noqa: B023
            )
            yield [f"{side}²", *(timed(way, repeats) for way in ways)]


PARTS = ("sizes", "operators", "interfaces", "precisions", "denoiser")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=PARTS)
    only, engine = parser.parse_args().only, Engine()
    if "operators" in only:
        header = ["256², in the library", "`fast`, first", "`fast`", "`normal`", "outside the denoiser"]
        print_table(header, operators(engine))
    if "denoiser" in only:
        header = ["the denoiser", "ms for 256²", "TFLOP/s", "share of the matrix rate"]
        print_table(header, denoiser(engine))
    if "precisions" in only:
        print_table(["256², in the library", "`fast`", "`normal`", "`normal`, dB"], precisions())
    if not {"sizes", "interfaces"} & set(only):
        return
    with local_server() as server, Client(server.url) as client:
        if "sizes" in only:
            print_table(["blocks at 10%, over HTTP", "`fast`", "`normal`"], sizes(client))
        if "interfaces" in only:
            header = ["`fast`", "library", "client", "plain JSON", "command, with a server"]
            print_table(header, interfaces(engine, client, server.url))


if __name__ == "__main__":
    main()
