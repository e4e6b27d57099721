"""What HTTP and Redis cost beside the bare engine, and how the service holds up. Linux only."""

import argparse
import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from genrecon.cli.local import is_ready
from genrecon.engine import Engine
from genrecon.schema.arrays import write_upload
from genrecon.schema.request import Request
from genrecon.schema.result import Result
from genrecon.supervisor import workload
from genrecon.supervisor.listener import listen
from genrecon.supervisor.stack import Stack

Row = tuple[str, str]


def body(seed: int, model: str, **sampler: int) -> str:
    """A one-chain job with a matrix of its own."""
    y = np.random.default_rng(seed).normal(0, 0.9, 98).tolist()
    job = {"model": model, "measurements": y, "sensing": {"kind": "gaussian", "seed": seed}, "seed": seed}
    return json.dumps(job | {"sampler": {"chains": 1, **sampler}, "refine": "none"})


class Service:
    """What `genrecon serve` runs, and a client that takes little of the processor from it."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self._connection = HTTPConnection(stack.url.removeprefix("http://"), timeout=300)

    def ask(self, method: str, path: str, content: str | bytes | None = None, wait: bool = False) -> bytes:
        headers = {"Accept": "application/x-npz"} | ({"Prefer": "wait=280"} if wait else {})
        self._connection.request(
            method, path, content.encode() if isinstance(content, str) else content, headers
        )
        answer = self._connection.getresponse()
        data = answer.read()
        if answer.status >= 300:
            raise RuntimeError(data.decode())
        return data

    def job(self, method: str, path: str, content: str | None = None, wait: bool = False) -> Any:
        return json.loads(self.ask(method, path, content, wait))

    def run(self, bodies: list[str]) -> dict[str, bytes]:
        self._connection.close()  # The server may have given up on it while the bare engine ran.
        ids = [self.job("POST", "/reconstruct", each)["id"] for each in bodies]
        return {job_id: self.ask("GET", f"/jobs/{job_id}/result", wait=True) for job_id in ids}

    def processor_seconds(self) -> dict[str, float]:
        def used(pid: int) -> float:
            tasks = Path(f"/proc/{pid}/task").iterdir()
            return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

        return {child.name: used(child.process.pid) for child in self.stack.children}

    def megabytes(self) -> dict[str, float]:
        def resident(pid: int) -> float:
            return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

        return {child.name: resident(child.process.pid) for child in self.stack.children}


@contextmanager
def started(options: argparse.Namespace, workers: int = 1) -> Iterator[Service]:
    with TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log, Stack(output=log) as stack:
        stack.add_redis(Path(folder))
        for _ in range(workers):
            stack.add_worker([f"--device={options.device}", f"--threads={options.threads}"])
        stack.add_api(stack.enter_context(listen("127.0.0.1", 0, False)), [])
        service = Service(stack)
        while not is_ready(stack.url) or service.job("GET", "/health")["workers"] < workers:
            if any(child.process.poll() for child in stack.children):
                raise RuntimeError(Path(log.name).read_text())
            time.sleep(0.2)
        yield service


def bare(engine: Engine, bodies: list[str]) -> float:
    requests = [Request.model_validate_json(each) for each in bodies]
    start, outcomes = time.perf_counter(), []
    for key, request in enumerate(requests):
        engine.submit(str(key), request)
    while engine.busy:
        outcomes += engine.advance()
    seconds = time.perf_counter() - start
    assert all(outcome.result for outcome in outcomes) and len(outcomes) == len(bodies)
    return seconds


def overhead(options: argparse.Namespace) -> Iterator[Row]:
    """Jobs of ten steps, so that the engine's own scatter does not hide the difference."""
    engine, added = Engine(device=options.device), []
    with started(options) as service:
        for seed in range(60):
            job = body(seed, "mnist-vae", steps=10)
            alone = bare(engine, [job])
            time.sleep(0.05)
            start = time.perf_counter()
            service.run([job])
            added.append(time.perf_counter() - start - alone)
            time.sleep(0.05)
    yield "added to an idle job, its result fetched (median of 50)", f"{median(added[10:]) * 1000:.1f} ms"


def burst(options: argparse.Namespace) -> Iterator[Row]:
    engine, alone, served, count = Engine(device=options.device), [], [], 256
    steps = {"steps": options.steps} if options.steps else {}
    with started(options) as service:
        warm_up = [body(seed, options.model, steps=5) for seed in range(count)]
        bare(engine, warm_up), service.run(warm_up)
        before = service.processor_seconds()
        for turn in range(1, options.repeats + 1):
            bodies = [body(turn * count + seed, options.model, **steps) for seed in range(count)]
            alone.append(bare(engine, bodies))
            start = time.perf_counter()
            results = service.run(bodies)
            served.append(time.perf_counter() - start)
            assert all(np.isfinite(Result.from_npz(data).images).all() for data in results.values())
        after = service.processor_seconds()
    what = f"{count} one-chain jobs on {options.model}"
    yield f"{what}, bare engine", f"{median(alone):.2f} s"
    yield f"{what}, through HTTP and Redis", f"{median(served):.2f} s ({median(alone) / median(served):.0%})"
    for name in ("api", "redis"):
        each = (after[name] - before[name]) / count / options.repeats
        yield f"processor time for each of those jobs, {name}", f"{each * 1000:.2f} ms"


def memory(options: argparse.Namespace) -> Iterator[Row]:
    """The soak's jobs. Each is deleted once it is fetched, as expiry would do in time."""
    sizes = []
    with started(options) as service:
        for first in range(0, 5000, 100):
            jobs = [workload.job(0, number, 512) for number in range(first, first + 100)]
            for array in (array for _, uploads in jobs for array in uploads):
                service.ask("POST", "/matrices", write_upload(array))
            for job_id in service.run([request.model_dump_json(exclude_unset=True) for request, _ in jobs]):
                service.ask("DELETE", f"/jobs/{job_id}")
            if first % 1000 == 900:
                sizes.append(service.megabytes())
    for name in sizes[0]:
        figures = ", ".join(f"{size[name]:.0f}" for size in sizes)
        yield f"memory after each 1,000 of the soak's 5,000 jobs, {name}", f"{figures} MB"


def takeover(options: argparse.Namespace) -> Iterator[Row]:
    with started(options, workers=2) as service:
        path = "/jobs/" + service.job("POST", "/reconstruct", body(0, "mnist-vae", steps=10**6))["id"]
        for how, number in (("paused", signal.SIGSTOP), ("killed", signal.SIGKILL)):
            while not (job := service.job("GET", path))["loss"]:
                time.sleep(0.1)
            pid, start = int(job["worker"].split("-")[-2]), time.perf_counter()
            os.kill(pid, number)
            while service.job("GET", path)["attempts"] == job["attempts"]:
                time.sleep(0.1)
            yield f"until a {how} worker's job runs on another", f"{time.perf_counter() - start:.1f} s"
            os.kill(pid, signal.SIGCONT)


def main() -> None:
    parts = {part.__name__: part for part in (overhead, burst, memory, takeover)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", default="mnist-vae", help="of the burst")
    parser.add_argument("--steps", type=int, help="of the burst's jobs; the default job if left out")
    parser.add_argument("--repeats", type=int, default=3, help="of the burst")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print("| what | measured |\n| --- | --- |")
    for name in options.only:
        for what, figure in parts[name](options):
            print(f"| {what} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
