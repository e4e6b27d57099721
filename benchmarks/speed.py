"""genrecon beside deepinv and a plain PyTorch loop, with the same weights, on whatever device there is."""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baselines import deepinv_csgm, plain_loop
from benchmarks.scenes import gaussian_request, load_images, operator_for, print_table, psnr
from genrecon.cli.local import local_server
from genrecon.client import Client
from genrecon.engine import Engine
from genrecon.schema.request import Request

MODEL = "mnist-dcgan"
PAPER = {"chains": 1, "step_size": 0.02, "beta": 1.0, "prior_weight": 0.0}
Row = tuple[str, str, str, str]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    value = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, value


def together(engine: Engine, requests: list[Request]) -> None:
    for index, request in enumerate(requests):
        engine.submit(str(index), request)
    while engine.busy:
        for outcome in engine.advance():
            if outcome.error:
                raise outcome.error


@contextmanager
def stock_settings() -> Iterator[None]:
    """The peers get what the engine switches off: TF32 convolutions and cuDNN's search."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=False, allow_tf32=True):
        yield


class Bench:
    def __init__(self, args: argparse.Namespace, stack: ExitStack) -> None:
        self.args, self.engine, self._stack, self._client = args, Engine(), stack, None
        self.cuda, self.images = self.engine.device.type == "cuda", load_images(args.data, MODEL, 200)
        self.model = Engine().registry.load(MODEL)  # the peers' own copy
        self.network = self.model.generator.to(self.engine.device)

    @property
    def client(self) -> Client:
        if self._client is None:
            server = self._stack.enter_context(local_server())
            self._client = self._stack.enter_context(Client(server.url))
        return self._client

    def over_http(self, request: Request) -> tuple[float, Any]:
        fields = request.recipe.model_dump(mode="json")
        return timed(lambda: self.client.reconstruct(request.measurements, **fields))

    def tensor(self, array: Any) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.engine.device)

    def matrix(self, m: int) -> torch.Tensor:
        return self.tensor(operator_for({"kind": "gaussian", "seed": 0}, self.images, m).matrix())

    def plain(self, chains: int, steps: int) -> float:
        matrix, latents = (
            self.matrix(157),
            torch.randn(chains, self.model.manifest.latent, device=self.engine.device),
        )
        y = self.network(latents.flip(0)).flatten(1) @ matrix.T
        with stock_settings():
            plain_loop(self.network, matrix, y, latents, 3, 0.02, 1.0)
            return timed(lambda: plain_loop(self.network, matrix, y, latents, steps, 0.02, 1.0))[0]

    def ours(self, images: int, **sampler: Any) -> float:
        def request(**changes: Any) -> Request:
            settings = {**PAPER, **sampler, **changes}
            truth = 2 * self.images[:images] - 1
            return gaussian_request(MODEL, truth, 157, pixel_range=(-1, 1), refine="none", sampler=settings)

        self.engine.reconstruct(request(steps=100 if self.cuda else 3))
        return timed(lambda: self.engine.reconstruct(request()))[0]

    def quality(self) -> Iterator[Row]:
        truth, results = self.images[: self.args.images], {}
        for label, early in (("its defaults", True), ("no early stop", False)):
            torch.manual_seed(0)
            with stock_settings():
                seconds, found = timed(
                    partial(deepinv_csgm, self.model, self.matrix(98), self.tensor(truth), early)
                )
            results[label] = psnr(found.cpu().numpy(), truth), seconds
        _, their_seconds = max(results.values())
        theirs = "; ".join(
            f"{label}: {db:.1f} dB in {seconds:.0f} s" for label, (db, seconds) in results.items()
        )
        seconds, result = self.over_http(gaussian_request(MODEL, truth, 98))
        alone, refined = psnr(result.sampler_mean, truth), psnr(result.images, truth)
        ours = f"{alone:.1f} dB from the generator, {refined:.1f} dB with our denoiser, in {seconds:.1f} s"
        work = f"{len(truth)} digits at m = 98, over HTTP, with defaults"
        yield work, theirs, ours, f"{their_seconds / seconds:.1f}×"

    def paper(self) -> Iterator[Row]:
        theirs, ours = self.plain(16, self.args.steps), self.ours(16, steps=self.args.steps)
        work = f"the paper's job (16 images, {self.args.steps:,} steps) against the plain loop"
        yield work, f"{theirs:.1f} s", f"{ours:.1f} s", f"{theirs / ours:.1f}×"

    def throughput(self) -> Iterator[Row]:
        steps, sizes = (500, (256, 1024, 2048, 4096)) if self.cuda else (50, (16, 32, 64, 128))
        theirs, size = max((size * steps // 5 / self.plain(size, steps // 5), size) for size in sizes)
        ours = self.engine.rows * steps / self.ours(8, steps=steps, chains=self.engine.rows // 8)
        yield (
            "chain-steps a second at a full batch",
            f"{theirs:,.0f} (batch {size})",
            f"{ours:,.0f}",
            f"{ours / theirs:.1f}×",
        )
        with FlopCounterMode(display=False) as counter:
            latents = torch.zeros(1, self.model.manifest.latent, device=self.engine.device)
            self.network(latents).flatten(1) @ self.matrix(157).T
        # The pull-back costs as much again.
        side, flops = 8192 if self.cuda else 2048, 2 * counter.get_total_flops()
        square = torch.randn(side, side, device=self.engine.device, dtype=self.engine.warm(MODEL).dtype)
        rate = 2 * side**3 / min(timed(lambda: square @ square)[0] for _ in range(6))
        floor = f"{flops / 1e9:.2f} GFLOP a step at {rate / 1e9:,.0f} GFLOP/s: {rate / flops:,.0f}"
        yield (
            "the same against the floor of direct convolution",
            floor,
            f"{ours:,.0f}",
            f"{ours * flops / rate:.0%}",
        )

    def batching(self) -> Iterator[Row]:
        def jobs(first: int, count: int) -> list[Request]:
            fields = {"refine": "none", "sampler": {"chains": 1}}
            return [
                gaussian_request("mnist-vae", self.images[[seed % 200]], 98, seed, **fields)
                for seed in range(first, first + count)
            ]

        together(self.engine, jobs(1000, 256 if self.cuda else 2))
        self.engine.reconstruct(jobs(2000, 1)[0])
        alone, company = jobs(0, self.args.alone), jobs(256, 256)
        single = len(alone) / timed(lambda: [self.engine.reconstruct(request) for request in alone])[0]
        batched = 256 / timed(lambda: together(self.engine, company))[0]
        work = f"256 one-chain `mnist-vae` jobs with their own seeds, against {len(alone)} one at a time"
        yield work, f"{single:.1f} jobs/s", f"{batched:.1f} jobs/s", f"{batched / single:.1f}×"

    def latency(self) -> Iterator[Row]:
        seconds = [
            self.over_http(gaussian_request("mnist-vae", self.images[[k]], 98, k, noise_std=None))[0]
            for k in range(8)
        ]
        yield (
            "a warm default job of one image on `mnist-vae` over HTTP (median of 7)",
            "",
            f"{sorted(seconds[1:])[3]:.3f} s",
            "",
        )


PARTS = ("quality", "paper", "throughput", "batching", "latency")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with mnist.npz")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--images", type=int, default=16, help="against deepinv")
    parser.add_argument("--steps", type=int, default=2000, help="of the paper's job")
    parser.add_argument("--alone", type=int, default=32, help="how many jobs are timed one at a time")
    args = parser.parse_args()
    with ExitStack() as stack:
        bench = Bench(args, stack)
        device = torch.cuda.get_device_name() if bench.cuda else f"CPU, {torch.get_num_threads()} threads"
        print(f"{device}; torch {torch.__version__}")
        print_table(
            ["work", "peer", "genrecon", "ratio"],
            (row for part in args.only for row in getattr(bench, part)()),
        )


if __name__ == "__main__":
    main()
