"""Processes are killed, paused and stopped; every accepted job still ends once."""

import resource
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from genrecon.schema.arrays import write_npy
from tests.scripted_worker import (
    EXCEEDS_THE_MEMORY,
    FATAL_AT_FIRST,
    FILLS_THE_MEMORY,
    HANGS_AT_FIRST,
    KILLS_THE_WORKER,
)
from tests.service_parts import FOREVER, NPZ, body, refused, rig, until


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with rig(tmp_path_factory.mktemp("faults")) as running:
        yield running


@pytest.fixture
def parts(shared):
    yield shared
    shared.clear()


@pytest.mark.slow
def test_health_tells_no_worker_starting_and_ready_apart(parts, tmp_path):
    assert parts.health() == "no-worker" and parts.http.get("/health").status_code == 503
    refused(parts.http.post("/reconstruct", json=body()), 503, "no worker")
    worker = parts.worker(lease=600, gate=tmp_path / "loaded", wait=False)
    until(lambda: parts.health() == "starting")
    (tmp_path / "loaded").touch()
    until(lambda: parts.http.get("/health").status_code == 200)
    worker.kill()
    until(lambda: parts.health() == "no-worker")  # long before its lease ends
    assert "no live worker" in parts.job(parts.submit())["note"]


def test_a_paused_workers_job_runs_elsewhere_and_ends_once(parts):
    paused = parts.worker(lease=1)
    job_id = parts.submit(500, seed=5)
    first = parts.running(job_id)["worker"]
    paused.process.send_signal(signal.SIGSTOP)
    other = parts.worker()
    job = parts.ended(job_id)
    assert (job["status"], job["attempts"]) == ("succeeded", 2) and job["worker"] != first
    other.stop()
    paused.process.send_signal(signal.SIGCONT)
    assert parts.ended(parts.submit())["worker"] == first
    assert parts.job(job_id) == job and parts.db.xlen(f"rq:results:{job_id}") == 1


@pytest.mark.slow
def test_a_hung_worker_loses_its_job_and_exits(parts):
    hung = parts.worker(lease=1, hang_timeout=2)
    job_id = parts.submit(seed=HANGS_AT_FIRST)
    until(lambda: parts.job(job_id)["status"] == "running")
    parts.worker()
    assert parts.ended(job_id)["status"] == "succeeded"
    assert hung.process.wait(60) == 1
    assert "in advance" in parts.log.read_text()


def test_after_a_fatal_error_the_worker_exits_and_hands_its_jobs_back(parts):
    worker = parts.worker(lease=600)
    job_id = parts.submit(seed=FATAL_AT_FIRST)
    assert worker.process.wait(60) == 1
    assert (parts.job(job_id)["status"], parts.job(job_id)["attempts"]) == ("queued", 1)


@pytest.mark.slow
def test_a_job_that_kills_workers_fails_alone(parts):
    worker = parts.worker(lease=600)
    neighbours = [parts.submit(700), parts.submit(700)]
    poison = parts.submit(seed=KILLS_THE_WORKER)

    def restart():
        if worker.process.poll() is not None:
            # Its leases would lapse by themselves; this only saves the wait.
            for job_id in parts.db.zrange("genrecon:leases", 0, -1):
                parts.db.zadd("genrecon:leases", {job_id: 1}, xx=True)
            worker.start()
        return not parts.db.exists("genrecon:live")

    until(restart, 120)
    assert parts.job(poison)["error_code"] == "worker_lost"
    assert [parts.job(job_id)["status"] for job_id in neighbours] == ["succeeded"] * 2


def test_sigterm_finishes_short_jobs_and_hands_back_long_ones(parts):
    worker = parts.worker(lease=600, grace=1.5)
    long, short = parts.submit(FOREVER), parts.submit(500)
    parts.running(short)
    worker.stop()
    assert worker.process.returncode == 0
    assert (parts.job(short)["status"], parts.job(long)["status"]) == ("succeeded", "queued")
    assert parts.db.hget(f"rq:job:{long}", "losses") == b"0"


def test_long_jobs_hold_up_no_short_job_nor_another_model_and_cancelling_frees_their_rows(parts):
    parts.worker(lease=600)
    long = [parts.submit(FOREVER) for _ in range(9)]  # The worker holds two batches of four.
    parts.running(long[7])
    assert parts.ended(parts.submit(10))["status"] == "succeeded"
    parts.running(parts.submit(FOREVER, "other"))
    assert parts.job(long[8])["status"] == "queued"
    assert parts.http.delete(f"/jobs/{long[0]}").json()["status"] == "canceled"
    parts.running(long[8])


def test_jobs_claimed_together_enter_only_as_memory_allows(parts):
    parts.worker().stop()
    first, second = (parts.submit(FOREVER, seed=FILLS_THE_MEMORY) for _ in range(2))
    parts.worker()
    parts.running(first)
    assert parts.ended(parts.submit(300))["status"] == "succeeded"
    assert parts.job(second)["loss"] is None
    too_large = parts.ended(parts.submit(seed=EXCEEDS_THE_MEMORY))
    assert too_large["error_code"] == "out_of_memory" and "needs about 1100 MB" in too_large["error"]
    parts.http.delete(f"/jobs/{first}")
    parts.running(second)


def test_two_workers_share_the_load(parts):
    parts.worker(wait=False), parts.worker()
    until(lambda: parts.http.get("/health").json()["workers"] == 2)
    jobs = [parts.submit(FOREVER) for _ in range(4)]
    assert len({parts.running(job_id)["worker"] for job_id in jobs}) == 2


def test_nothing_is_lost_when_redis_and_the_api_are_killed(parts):
    parts.worker()
    done, key = parts.submit(seed=3), {"Idempotency-Key": "once"}
    parts.ended(done)
    running = parts.http.post("/reconstruct", json=body(800), headers=key).json()["id"]
    parts.redis.kill()
    refused(parts.http.post("/reconstruct", json=body()), 503, "Redis")
    refused(parts.http.get(f"/jobs/{running}"), 503, "Redis")
    assert parts.health() == "no-redis" and parts.http.get("/health/live").status_code == 204
    parts.api.kill()
    parts.redis.start(), parts.api.start()
    until(lambda: parts.health() == "ready")
    assert parts.http.post("/reconstruct", json=body(800), headers=key).json()["id"] == running
    refused(parts.http.post("/reconstruct", json=body(801), headers=key), 409, "Idempotency-Key")
    assert parts.ended(running)["status"] == "succeeded"
    assert parts.http.get(f"/jobs/{done}/result", headers=NPZ).content == b"3"


@pytest.mark.slow
def test_a_silent_redis_gives_503_but_a_slow_upload_is_waited_for(parts):
    parts.health()
    parts.redis.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        try:
            upload = pool.submit(parts.http.post, "/matrices", content=write_npy(np.ones((2, 2))))
            refused(parts.http.get("/jobs"), 503, "Redis")
            time.sleep(0.3)
        finally:
            parts.redis.process.send_signal(signal.SIGCONT)
        assert upload.result().status_code == 200


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_when_redis_cannot_write_new_work_is_refused_and_old_work_kept(parts):
    parts.worker()
    done = parts.submit(seed=4)
    parts.ended(done)
    size = max(path.stat().st_size for path in parts.log.parent.glob("data/appendonlydir/*.aof"))
    resource.prlimit(parts.redis.process.pid, resource.RLIMIT_FSIZE, (size + 100, size + 100))
    refused(parts.http.post("/reconstruct", json=body()), 503)
    parts.redis.kill(), parts.redis.start()
    until(lambda: parts.health() == "ready")
    assert [job["id"] for job in parts.http.get("/jobs").json()] == [done]
    assert parts.http.get(f"/jobs/{done}/result", headers=NPZ).content == b"4"
