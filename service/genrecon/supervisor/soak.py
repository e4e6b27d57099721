"""The soak: clients, two workers, and kill -9 at seeded points; then an audit of the answers and of Redis."""

import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from redis.exceptions import RedisError
from rich.console import Console
from rich.progress import Progress

from genrecon.jobs.leases import connect
from genrecon.schema.arrays import write_upload
from genrecon.schema.result import Result
from genrecon.supervisor.listener import listen
from genrecon.supervisor.processes import Child
from genrecon.supervisor.stack import Stack
from genrecon.supervisor.workload import job, scene

CLIENTS = 32
FAULTS = ("failed", "lost", "stuck", "wrong result", "accepted twice", "finished twice")


@dataclass
class Tally:
    jobs: int
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def sound(self) -> bool:
        return self.counts["succeeded"] == self.jobs and not any(self.counts[fault] for fault in FAULTS)

    def table(self) -> str:
        names = dict.fromkeys(["succeeded", *FAULTS, *sorted(self.counts)])
        rows = [f"| {name} | {self.counts[name]} |" for name in names]
        return "\n".join([f"| of {self.jobs} jobs | count |", "| --- | --- |", *rows])


@dataclass
class _Clients:
    http: httpx.Client
    seed: int
    side: int
    timeout: float
    stop: threading.Event = field(default_factory=threading.Event)

    def _insist(self, end: float, method: str, path: str, **rest: Any) -> httpx.Response | None:
        """The first answer that does not mean `try again`."""
        while time.monotonic() < end and not self.stop.is_set():
            try:
                answer = self.http.request(method, path, **rest)
                pending = answer.status_code == 409 and answer.json()["code"] == "not_ready"
                if answer.status_code not in (429, 503) and not pending:
                    return answer
            except httpx.TransportError:
                pass
            time.sleep(0.3)
        return None

    def run(self, number: int) -> tuple[str, str | None]:
        """The verdict on one job, and its id."""
        end, (request, uploads) = time.monotonic() + self.timeout, job(self.seed, number, self.side)
        for array in uploads:
            self._insist(end, "POST", "/matrices", content=write_upload(array))
        body, key = request.model_dump_json(exclude_unset=True), {"Idempotency-Key": str(number)}
        accepted = self._insist(end, "POST", "/reconstruct", content=body, headers=key)
        if accepted is None or accepted.is_error:
            return "stuck" if accepted is None else "failed", None
        job_id = accepted.json()["id"]
        headers = {"Prefer": "wait=10", "Accept": "application/x-npz"}
        answer = self._insist(end, "GET", f"/jobs/{job_id}/result", headers=headers)
        if answer is None:
            return "stuck", job_id
        if answer.is_error:
            return "lost" if answer.status_code in (404, 410) else "failed", job_id
        result = Result.from_npz(answer.content)
        right = result.summary.resolved.request.seed == number and np.isfinite(result.images).all()
        if (
            request.shape is not None
        ):  # These measure a known scene, which a flat image misses by its variance.
            truth = scene(request.shape)
            right = right and np.mean((result.images[0] - truth) ** 2) < np.var(truth)
        return "succeeded" if right else "wrong result", job_id


def _schedule(jobs: int, kills: int, seed: int, children: list[Child]) -> list[tuple[int, Child]]:
    """After how many ended jobs to kill whom. Workers, Redis and the API get equal shares."""
    rng = random.Random(seed)
    names = [("worker", "redis", "api")[index % 3] for index in range(kills)]
    rng.shuffle(names)
    points = sorted(rng.randint(1, max(1, jobs - CLIENTS)) for _ in names)
    victims = [rng.choice([child for child in children if child.name == name]) for name in names]
    return list(zip(points, victims, strict=True))


def audit(redis_url: str, job_ids: set[str]) -> Counter[str]:
    """What Redis itself holds, read from RQ's records of jobs and results."""
    with connect(redis_url) as redis:
        stored = {key.decode().removeprefix("rq:job:") for key in redis.scan_iter("rq:job:*", 1000)}
        pipeline = redis.pipeline(transaction=False)
        for job_id in job_ids:
            pipeline.xlen(f"rq:results:{job_id}")
        results = pipeline.execute()
        requeued: Any = redis.hget("genrecon:stats", "requeued")
    return Counter(
        {
            "accepted twice": len(stored - job_ids),
            "finished twice": sum(count > 1 for count in results),
            "lost": len(job_ids - stored),
            "run again after a kill": int(requeued or 0),
        }
    )


def run(
    jobs: int, kills: int, seed: int, side: int, binary: str | None, worker_flags: list[str], timeout: float
) -> Tally:
    tally, console = Tally(jobs), Console(stderr=True)
    with Stack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="genrecon-soak-")))
        stack.add_redis(folder, binary=binary)
        for _ in range(2):
            stack.add_worker([*worker_flags, f"--models-dir={folder / 'none'}", "--log-level=error"])
        stack.add_api(stack.enter_context(listen("127.0.0.1", 0, False)), ["--log-level=error"])
        http = stack.enter_context(httpx.Client(base_url=stack.url, timeout=30, trust_env=False))
        clients, schedule = _Clients(http, seed, side, timeout), _schedule(jobs, kills, seed, stack.children)
        with ThreadPoolExecutor(CLIENTS) as pool, Progress(console=console, transient=True) as bar:
            ended: list[object] = []
            futures = [pool.submit(clients.run, number) for number in range(jobs)]
            for future in futures:
                future.add_done_callback(ended.append)
            task = bar.add_task("jobs", total=jobs)
            try:
                while len(ended) < jobs or schedule:
                    if schedule and len(ended) >= schedule[0][0]:
                        victim = schedule.pop(0)[1]
                        victim.kill()
                        victim.start()
                        tally.counts[f"kills of {victim.name}"] += 1
                    if any(child.process.poll() == 2 for child in stack.children):
                        raise SystemExit(2)  # It refused a setting, and has said so.
                    stack.tend()
                    bar.update(task, completed=len(ended))
                    time.sleep(0.02)
            finally:
                clients.stop.set()
        verdicts = [future.result() for future in futures]
        tally.counts.update(verdict for verdict, _ in verdicts)
        for attempts_left in reversed(range(100)):
            try:
                tally.counts |= audit(stack.redis_url, {job_id for _, job_id in verdicts if job_id})
                break
            except RedisError:  # The last kill may have been its.
                if not attempts_left:
                    raise
                time.sleep(0.2)
    return tally
