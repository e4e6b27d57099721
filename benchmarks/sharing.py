"""What one API key's load costs another, and the memory that the largest requests take. Linux only."""

import argparse
import re
import resource
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.scenes import with_noise
from genrecon.cli.local import is_ready
from genrecon.client import Client, ClientError, InputError, Submission
from genrecon.supervisor.listener import listen
from genrecon.supervisor.stack import Stack
from genrecon.supervisor.workload import KINDS, scene, sensor_of

Row = tuple[str, ...]
RNG = np.random.default_rng(0)


@contextmanager
def started(options: argparse.Namespace) -> Iterator[tuple[Stack, Client, Client]]:
    with TemporaryDirectory() as folder, Stack() as stack:
        stack.add_redis(Path(folder))
        flags = [f"--{name}={getattr(options, name)}" for name in ("device", "threads", "memory")]
        stack.add_worker([*flags, "--log-level=warning", "--grace=0"])
        stack.add_api(stack.enter_context(listen("127.0.0.1", 0, False)), ["--log-level=warning"], ["a", "b"])
        while not is_ready(stack.url):
            if any(child.process.poll() for child in stack.children):
                raise RuntimeError("the service did not start")
            time.sleep(0.2)
        with Client(stack.url, "a", patience=0) as greedy, Client(stack.url, "b") as modest:
            yield stack, greedy, modest


def pid_of(stack: Stack, name: str) -> int:
    [pid] = [child.process.pid for child in stack.children if child.name == name]
    return pid


def megabytes(stack: Stack, name: str, field: str = "VmRSS") -> float:
    pid = pid_of(stack, name)
    lines = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(lines[field].split()[0]) * 1024 / 1e6


def children_megabytes(stack: Stack) -> float:
    """Of the processes that the worker has started to factor operators."""
    pid = pid_of(stack, "worker")
    with suppress(OSError):  # One may end meanwhile.
        pids = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
        return sum(int(Path(f"/proc/{each}/statm").read_text().split()[1]) for each in pids) * 4096 / 1e6
    return 0


def generated(model: str, m: int, seed: int = 0, images: int = 1, **sampler: Any) -> dict[str, Any]:
    y = np.random.default_rng(seed).normal(0, 0.9, (images, m))
    job = {"measurements": y, "model": model, "sensing": {"kind": "gaussian", "seed": seed}}
    return job | ({"sampler": sampler} if sampler else {})


def photograph(kind: str, side: int, **fields: Any) -> dict[str, Any]:
    sensor = sensor_of(kind, (1 if kind == "fourier" else 3, side, side), RNG, block=32)
    y, _ = with_noise(sensor.measure(scene(sensor.shape)), 20)
    return {"measurements": y, "model": "natural", "sensing": sensor, **fields}


LOADS: dict[str, Callable[[], list[dict[str, Any]]]] = {
    "two jobs with m = 20,000, canceled": lambda: [generated("cifar10-dcgan", 20_000, s) for s in range(2)],
    "one job with m = 32,552": lambda: [generated("cifar10-dcgan", 32_552)],
    "36 jobs of a million steps": lambda: [
        generated("mnist-vae", 98, seed, steps=10**6, chains=4, burn_in=0, thin=3) for seed in range(36)
    ],
    "two jobs at max_work": lambda: [generated("mnist-vae", 98, s, 100, steps=250_000) for s in range(2)],
    "rmhmc on 16 images": lambda: [generated("cifar10-vae", 768, images=16, name="rmhmc")],
    "a 2,048 × 2,048 colour image": lambda: [photograph("gaussian", 2048)],
}


def fairness(options: argparse.Namespace) -> Iterator[Row]:
    yield "the other key's load", "its jobs accepted", "idle, s", "beside it, s", "ratio", "the worst, s"
    with started(options) as (_, greedy, modest):
        sensor = modest.sensor("mnist-vae", {"kind": "gaussian", "seed": 7}, 98)
        y = sensor.measure(scene(sensor.shape) > 0.6)

        def small() -> list[float]:
            times = [time.perf_counter()]
            for _ in range(options.repeats):
                modest.reconstruct(y, model="mnist-vae", sensing=sensor, seed=0)
                times.append(time.perf_counter())
            return list(np.diff(times))

        small()
        idle = median(small())
        for name, load in LOADS.items():
            if not re.search(options.match, name):
                continue
            requests = load()
            accepted: list[Submission] = []
            for request in requests:
                with suppress(ClientError, InputError):
                    accepted.append(greedy.submit(**request))
            time.sleep(2)
            for job in accepted if "canceled" in name else []:
                job.cancel()
            beside = small()
            live = sum(job.cancel().status == "canceled" for job in accepted)
            figures = (idle, median(beside), median(beside) / idle, max(beside))
            yield name, f"{live} of {len(requests)}", *(f"{figure:.2f}" for figure in figures)
            time.sleep(2)


def _shrinking(kind: str, side: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """With fewer rounds than the default, but the same arrays: twins for the noise, and two draws."""
    for each in range(side, 0, -256):
        sampler = {"name": "annealed-langevin", "steps": 1, "chains": 2}
        yield f"{each}²", photograph(kind, each, effort="fast", sampler=sampler)


def _capped(stack: Stack, client: Client, request: dict[str, Any], patience: float) -> tuple[str, float]:
    """The outcome, or "" if the request is refused, and the most MB that the worker and its children hold."""
    try:
        job = client.submit(**request)
    except InputError:
        return "", 0
    end, together = time.monotonic() + patience, 0.0
    while not (status := client.job(job.id, wait=0.2)).ended and time.monotonic() < end:
        together = max(together, megabytes(stack, "worker") + children_megabytes(stack))
    refused = "--memory" in (status.error or "")
    return "" if refused else status.error or f"{status.status} at {status.progress:.0%}", together


def largest(options: argparse.Namespace) -> Iterator[Row]:
    """Each on a fresh service, whose worker the kernel holds to its idle size plus its budget.

    Of each kind, the largest request that is not refused runs, for `--patience` seconds at most.
    """
    yield "request", "size", "outcome", "the worker's peak above idle, MB", "the API's peak, MB"
    kinds: dict[str, Iterable[tuple[str, dict[str, Any]]]] = {
        **{kind: _shrinking(kind, options.side) for kind in KINDS},
        "a generator": ((f"m = {m}", generated("cifar10-dcgan", m)) for m in (32_552, 24_000, 16_000)),
        "the most images": [
            ("10,000", generated("mnist-vae", 98, images=10_000, steps=5) | {"refine": "none"})
        ],
        "the most draws": [
            ("4,096 × 1,900", generated("mnist-vae", 98, steps=1900, chains=4096, burn_in=0, thin=1))
        ],
    }
    for name, requests in kinds.items():
        if not re.search(options.match, name):
            continue
        with started(options) as (stack, greedy, _):
            idle = megabytes(stack, "worker")
            cap = int(1e6 * megabytes(stack, "worker", "VmData")) + options.memory
            resource.prlimit(pid_of(stack, "worker"), resource.RLIMIT_DATA, (cap, cap))
            tries = ((size, *_capped(stack, greedy, each, options.patience)) for size, each in requests)
            size, outcome, together = next((each for each in tries if each[1]), ("", "all refused", 0))
            peak = max(together, megabytes(stack, "worker", "VmHWM")) - idle
            yield name, size, outcome[:90], f"{peak:.0f}", f"{megabytes(stack, 'api', 'VmHWM'):.0f}"


def downloads(options: argparse.Namespace) -> Iterator[Row]:
    yield "twenty unread downloads of", "added to the API, MB", "added to Redis, MB"
    with started(options) as (stack, greedy, _):
        job = greedy.submit(**generated("mnist-vae", 98, images=10_000, steps=1, chains=1), refine="none")
        size = len(job.result().to_npz()) / 1e6
        for path, accept in (("result", "application/x-npz"), ("result", "*/*"), ("image.png", "*/*")):
            before = [megabytes(stack, name) for name in ("api", "redis")]
            headers = f"Host: localhost\r\nAuthorization: Bearer a\r\nAccept: {accept}\r\n\r\n"
            with ExitStack() as stalled:
                for _ in range(20):
                    address = ("127.0.0.1", int(stack.url.rpartition(":")[2]))
                    connection = stalled.enter_context(socket.create_connection(address))
                    connection.sendall(f"GET /jobs/{job.id}/{path} HTTP/1.1\r\n{headers}".encode())
                    assert connection.recv(12) == b"HTTP/1.1 200"
                time.sleep(3)
                added = np.subtract([megabytes(stack, name) for name in ("api", "redis")], before)
            yield f"a result of {size:.0f} MB: /{path}, {accept}", *(f"{each:.0f}" for each in added)


def main() -> None:
    parts = {part.__name__: part for part in (fairness, largest, downloads)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--memory", type=int, default=6 * 10**9, help="the worker's budget")
    parser.add_argument("--repeats", type=int, default=7, help="of the small job")
    parser.add_argument("--side", type=int, default=2560, help="of the largest images")
    parser.add_argument("--match", default="", help="run only the loads and requests whose names match this")
    parser.add_argument("--patience", type=float, default=900, help="seconds for each of the largest")
    options = parser.parse_args()
    for name in options.only:
        for index, row in enumerate(parts[name](options)):
            print(f"| {' | '.join(row)} |" + ("" if index else "\n|" + " --- |" * len(row)), flush=True)
        print()


if __name__ == "__main__":
    main()
