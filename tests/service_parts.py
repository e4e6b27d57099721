"""Real Redis and API processes, with scripted workers that a test starts and kills one by one."""

import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from genrecon.jobs.leases import connect
from genrecon.supervisor.listener import listen
from genrecon.supervisor.processes import Child, environment
from genrecon.supervisor.stack import Stack

NPZ = {"Accept": "application/x-npz"}
WAIT = {"Prefer": "wait=60"}
FOREVER = 1_000_000  # steps


def until(probe, seconds=60):
    """The first true answer of `probe`."""
    end = time.monotonic() + seconds
    while not (answer := probe()):
        assert time.monotonic() < end, "it never came true"
        time.sleep(0.02)
    return answer


def body(steps=10, model="toy", **rest):
    sensing = {"kind": "gaussian", "seed": 7}
    sampler = {"steps": steps, "chains": 1}
    return {"model": model, "measurements": [0.5, -1.25, 2.0], "sensing": sensing, "sampler": sampler, **rest}


class Rig:
    def __init__(self, stack, redis, api, http, log):
        self.stack, self.redis, self.api, self.http, self.log = stack, redis, api, http, log
        self.db = stack.enter_context(connect(stack.redis_url))

    def worker(self, lease=5, grace=0, hang_timeout=60, gate="", wait=True):
        script = Path(__file__).with_name("scripted_worker.py")
        command = [sys.executable, str(script), *map(str, (lease, grace, hang_timeout, gate))]
        child = self.stack.add(Child("worker", command, environment(redis_url=self.stack.redis_url)))
        if wait:
            until(lambda: self.db.keys(f"rq:worker:*-{child.process.pid}-*"))
            [key] = self.db.keys(f"rq:worker:*-{child.process.pid}-*")
            until(
                lambda: (
                    self.db.hget(key, "state") != b"starting"
                    and self.db.pubsub_numsub(b"genrecon:" + key)[0][1]
                )
            )
        return child

    def submit(self, *arguments, **rest):
        answer = self.http.post("/reconstruct", json=body(*arguments, **rest))
        assert answer.status_code == 202, answer.text
        return answer.json()["id"]

    def job(self, job_id):
        return self.http.get(f"/jobs/{job_id}").json()

    def running(self, job_id):
        return until(lambda: (job := self.job(job_id))["loss"] and job)

    def ended(self, job_id):
        return self.http.get(f"/jobs/{job_id}", headers=WAIT).json()

    def health(self):
        return self.http.get("/health").json()["status"]

    def clear(self):
        """Stop the workers and forget the jobs."""
        for child in self.stack.children:
            if child.name == "worker":
                child.kill()
        self.db.flushall()


@contextmanager
def rig(folder, *api_arguments, keys=()):
    log = folder / "log"
    with log.open("ab") as output, Stack(output=output) as stack:
        redis = stack.add_redis(folder / "data")
        api = stack.add_api(stack.enter_context(listen("127.0.0.1", 0, False)), api_arguments, keys)
        headers = {"Authorization": f"Bearer {keys[0]}"} if keys else {}
        with httpx.Client(base_url=stack.url, timeout=90, headers=headers, trust_env=False) as http:
            yield Rig(stack, redis, api, http, log)


def refused(answer, status, *words):
    """Check a short problem document that has these words."""
    assert answer.status_code == status, answer.text[:500]
    assert answer.headers["content-type"] == "application/problem+json"
    problem = answer.json()
    assert problem["status"] == status and problem["title"] and len(answer.content) < 1500
    for word in words:
        assert word in problem["detail"], problem["detail"]
    assert ("retry-after" in answer.headers) == (status in (429, 503))
    return problem
