"""The literature's test sets under its protocol, over HTTP: x / 255, no noise, clipped, mean of PSNRs."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from skimage.metrics import structural_similarity

from benchmarks.scenes import kept, print_table, read_pictures
from genrecon.cli.local import local_server
from genrecon.client import Client
from genrecon.schema.arrays import Array
from genrecon.schema.result import Result

Sensings = list[dict[str, Any]]
Work = tuple[str, list[Array], Sensings]


def scores(client: Client, images: list[Array], sensings: Sensings, **fields: Any) -> list[float]:
    """Mean PSNR and SSIM, from one request an image. With three `sensings`, one for each channel."""

    def recovered(sent: Array, sensing: dict[str, Any]) -> Result:
        sensor = client.sensor("natural", sensing, shape=sent.shape[1:])
        return client.reconstruct(sensor.measure(sent), model="natural", sensing=sensor, seed=0, **fields)

    found = []
    for truth in images:
        results = list(map(recovered, np.split(truth, len(sensings), axis=1), sensings))
        image = np.concatenate([result.images for result in results], axis=1).clip(0, 1)
        similarity = structural_similarity(image[0], truth[0], data_range=1, channel_axis=0)
        found.append(
            (
                -10 * np.log10(np.mean((image - truth) ** 2)),
                similarity,
                any(each.summary.warnings for each in results),
            )
        )
    return [*np.mean(found, 0)[:2].tolist(), int(np.sum(found, 0)[2])]


def works(data: Path, colour: Path | None, count: int | None) -> Iterator[Work]:
    matrices, brains = np.load(data / "block_matrices.npz"), np.load(data / "brain50.npz")

    def blocks(matrix: Array) -> dict[str, Any]:
        return {"kind": "matrix", "id": matrix, "block": 33}

    for percent in (1, 4, 10, 25):
        yield f"Set11 {percent}%", read_pictures(data / "set11"), [blocks(matrices[f"phi_{percent}"])]
    for percent in (10, 20, 30):
        sensing = {"kind": "fourier", "mask": brains[f"mask_{percent}"], "image": "real"}
        yield f"brains {percent}%", list(brains["images"][:count, None, None] / 255), [sensing]
    if colour:
        pictures, same = read_pictures(colour, "RGB")[:count], matrices["phi_10"]
        own = [np.random.default_rng(channel).permutation(same, axis=1) for channel in range(3)]
        yield "CBSD68 10%, own patterns, colour", pictures, [blocks(block_diag(*own))]
        yield "CBSD68 10%, own patterns, grey", pictures, list(map(blocks, own))
        yield "CBSD68 10%, same patterns, colour", pictures, [blocks(same)]
        yield "CBSD68 10%, same patterns, grey", pictures, [blocks(same)] * 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with set11/, block_matrices.npz and brain50.npz")
    parser.add_argument("--cbsd68", type=Path, help="the folder of its pictures")
    parser.add_argument("--images", type=int, help="of CBSD68 and of the brains; all if left out")
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose names begin so")
    parser.add_argument("--efforts", nargs="+", default=["fast", "normal", "best"])
    parser.add_argument("--no-error-bars", action="store_true", help="the same images, a third sooner")
    parser.add_argument(
        "--out", type=Path, default=Path("out/published"), help="finished cells are kept here"
    )
    args = parser.parse_args()
    fields = {"sampler": {"steps": 1, "chains": 1}} if args.no_error_bars else {}
    with local_server() as server, Client(server.url) as client:

        def row(name: str, *work: Any) -> list[str]:
            measure = partial(scores, client, *work, **fields)
            cells = (
                kept(args.out, f"{name}-{effort}-{len(work[0])}", partial(measure, effort=effort))
                for effort in args.efforts
            )
            return [name, *(f"{psnr:.2f} / {ssim:.3f} ({warned} warned)" for psnr, ssim, warned in cells)]

        chosen = (
            work
            for work in works(args.data, args.cbsd68, args.images)
            if work[0].startswith(tuple(args.only))
        )
        print_table(["dB / SSIM", *args.efforts], (row(*work) for work in chosen))


if __name__ == "__main__":
    main()
