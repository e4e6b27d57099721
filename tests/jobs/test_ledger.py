"""The ledger's rules, on the embedded Valkey and on Debian's redis-server."""

import asyncio
import random
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import rq
from redis.exceptions import ResponseError
from rq.serializers import JSONSerializer

from genrecon.jobs.leases import Ending, Leaseholder, connect
from genrecon.jobs.store import JobStore, Refused
from genrecon.schema.arrays import write_npy
from genrecon.schema.base import InputError
from genrecon.schema.job import StoredMatrix
from genrecon.schema.limits import Limits
from genrecon.schema.request import Request
from genrecon.supervisor.soak import audit
from genrecon.supervisor.stack import Stack
from tests.scripted_worker import manifest
from tests.service_parts import body, until

MATRIX = StoredMatrix(id="a" * 64, shape=(3, 784))
USES_MATRIX = {"sensing": {"kind": "matrix", "id": MATRIX.id}}


@pytest.fixture(scope="module", params=[None, "redis-server"], ids=["valkey", "redis"])
def url(request, tmp_path_factory):
    if request.param and not shutil.which(request.param):
        pytest.skip("redis-server is not installed")
    with Stack() as stack:
        stack.add_redis(tmp_path_factory.mktemp("redis"), binary=request.param)
        yield stack.redis_url


class Books:
    """The API's side without `await`, workers without threads, and a way to move time on."""

    def __init__(self, url, runner):
        self.url, self.db, self.run = url, connect(url), runner.run
        self.db.flushall()
        self.db.config_set("maxmemory", 0)
        self.store, self.subscriptions = JobStore(url, Limits()), []
        self.first = self.worker()

    def limit(self, **changes):
        self.store._limits = replace(Limits(), **changes)

    def worker(self):
        worker = Leaseholder(connect(self.url), lease=60)
        self.subscriptions.append(self.db.pubsub())
        self.subscriptions[-1].subscribe(worker.channel)
        self.subscriptions[-1].get_message(timeout=10)
        worker.offer([manifest()])
        worker.beat([], state="busy")
        return worker

    def submit(self, key=None, owner="me", **rest):
        return self.run(
            self.store.submit(owner, Request(**body(**rest)).resolved(manifest()), manifest(), key)
        ).id

    def get(self, job_id, owner="me"):
        return self.run(self.store.get(owner, job_id))

    def claim(self, worker=None, room=100, busy=False, held=()):
        worker = worker or self.first
        return [claim for claim, _ in worker.claim(dict.fromkeys(worker.queue_names(), room), held, busy)[0]]

    def finish(self, claim, worker=None, payload=b"result"):
        return (worker or self.first).finish([Ending(claim, "", payload)], busy=True) == [True]

    def sweep(self, *lapsed, after_outage=False):
        for job_id in lapsed:
            self.db.zadd("genrecon:leases", {job_id: 1}, xx=True)
        swept = 0 if after_outage else self.db.time()[0] * 1000 + 60_000
        self.db.hset("genrecon:stats", mapping={"swept": swept, "resumed": 0})
        return self.run(self.store.sweep())

    def refusal(self, action, *arguments, **rest):
        with pytest.raises(Refused) as caught:
            action(*arguments, **rest)
        return caught.value.code


@pytest.fixture
def books(url):
    with asyncio.Runner() as runner:
        books = Books(url, runner)
        yield books
        runner.run(books.store.redis.aclose())
        for subscription in books.subscriptions:
            subscription.close()


def test_a_late_worker_cannot_write_a_second_result(books):
    job_id = books.submit()
    [late] = books.claim()
    assert books.sweep(job_id) == [job_id]
    other = books.worker()
    [current] = books.claim(other)
    assert books.first.beat([late], state="busy") == [late]
    assert not books.finish(late, payload=b"late")
    assert books.finish(current, other, b"on time")
    assert not books.finish(current, other, b"again")
    assert books.run(books.store.result("me", job_id))[1].read() == b"on time"
    assert books.db.xlen(f"rq:results:{job_id}") == 1


def test_an_old_attempt_of_the_same_worker_is_late_too(books):
    job_id = books.submit()
    [old] = books.claim()
    books.sweep(job_id)
    [new] = books.claim()
    assert not books.finish(old) and books.finish(new)


def test_an_outage_is_not_held_against_workers_or_models(books):
    running, queued = books.submit(), books.submit()
    books.claim(room=1)
    books.db.zadd("genrecon:seen", {"toy": 1})
    assert books.sweep(running, after_outage=True) == []
    assert (books.get(running).status, books.get(queued).status) == ("running", "queued")


def test_a_job_past_its_deadline_fails_whether_it_waits_or_runs(books):
    ids = [books.submit(), books.submit()]
    [claim] = books.claim(room=1)
    created = books.get(ids[0]).timings.created_at.timestamp()
    assert books.db.zscore("genrecon:live", ids[0]) / 1000 == pytest.approx(
        created + Limits().job_deadline, abs=0.01
    )
    books.db.zadd("genrecon:live", dict.fromkeys(ids, 1))
    books.sweep()
    assert [books.get(job_id).error_code for job_id in ids] == ["deadline", "deadline"]
    assert not books.finish(claim) and books.claim() == []


def test_a_job_that_no_worker_can_run_says_so_and_then_fails(books):
    job_id = books.submit()
    assert books.get(job_id).note is None
    books.first.leave([], blamed=False)
    books.sweep()
    assert books.get(job_id).note == "no live worker holds the model toy"
    books.db.zadd("genrecon:seen", {"toy": 1})
    books.sweep()
    assert books.get(job_id).error_code == "no_worker"
    assert books.refusal(books.submit) == "unknown_model"


def test_a_stalled_worker_keeps_its_job_only_while_it_is_alone(books):
    job_id = books.submit()
    held = books.claim()
    books.first.offer([])
    assert books.first.beat(held, state="stalled") == []
    books.worker()
    assert books.first.beat(held, state="stalled") == held
    assert books.get(job_id).status == "queued"


def test_workers_take_shares_and_a_busy_one_leaves_new_work_to_an_idle_one(books):
    other = books.worker()
    for _ in range(8):
        books.submit()
    assert len(books.claim()) == 4
    other.beat([], state="idle")
    for job_id in books.db.lrange("rq:queue:toy:short", 0, -1):
        books.db.hincrby(b"rq:job:" + job_id, "created", 60_000)  # fresh, however slow this test runs
    assert books.claim(busy=True) == []
    assert len(books.claim(other)) == 2


def test_an_idempotency_key_belongs_to_one_body_and_one_owner(books):
    first = books.submit("key")
    books.limit(max_queue=1)
    assert books.submit("key") == first
    assert books.refusal(books.submit, "key", steps=11) == "idempotency_conflict"
    assert books.refusal(books.submit, "key", owner="you") == "queue_full"


def test_an_expired_job_says_so_to_its_owner_alone(books):
    books.limit(result_ttl=1)
    job_id = books.submit("key")
    books.finish(*books.claim())
    until(lambda: not books.db.exists(f"rq:job:{job_id}"))
    assert books.refusal(books.get, job_id) == "expired"
    assert books.refusal(books.get, job_id, owner="you") == "unknown_job"
    assert [key.decode() for key in books.db.keys(f"*{job_id}*")] == [f"genrecon:expired:{job_id}"]
    assert books.submit("key") != job_id


def test_a_matrix_expires_but_never_under_a_job(books):
    key = f"genrecon:matrix:me:{MATRIX.id}"
    upload = lambda: books.run(books.store.upload("me", MATRIX, write_npy(np.ones(MATRIX.shape))))  # noqa: E731
    upload()
    assert books.db.ttl(key) > 0
    books.submit(**USES_MATRIX), books.submit(**USES_MATRIX)
    one, two = books.claim()
    books.finish(one)
    upload()
    assert books.db.ttl(key) == -1
    assert books.refusal(lambda: books.run(books.store.remove_matrix("me", MATRIX.id))) == "matrix_in_use"
    books.finish(two)
    assert books.db.ttl(key) > 0
    with pytest.raises(InputError, match="no such matrix"):
        books.submit(owner="you", **USES_MATRIX)


def test_the_upload_that_has_been_unused_longest_makes_room(books):
    books.limit(max_matrices=3)
    for name in "abcd":
        books.run(books.store.upload("me", MATRIX.model_copy(update={"id": name}), b"data"))
        books.db.pexpire(f"genrecon:matrix:me:{name}", 1000 * ord(name))  # as if they came a second apart
        books.run(books.store.renew_matrix("me", "a"))
    assert [matrix.id for matrix in books.run(books.store.matrices("me"))] == ["a", "c", "d"]
    assert books.db.hget("genrecon:usage", "me") == b"12"


def test_a_full_redis_refuses_new_work_and_finishes_the_old(books):
    job_id = books.submit("key")
    books.db.config_set("maxmemory", 1)
    assert books.refusal(books.submit) == "redis_full"
    assert books.submit("key") == job_id
    [claim] = books.claim()
    assert books.first.beat([claim], state="busy") == [] and books.finish(claim)
    assert books.run(books.store.result("me", job_id))[1].read() == b"result"
    assert books.run(books.store.remove("me", job_id, keep=False)) is None


def test_room_is_kept_for_the_results_of_accepted_jobs(books):
    big = {"measurements": [[1.0, 2.0]] * 400}  # 5 MB of result from 9 kB of request
    books.db.config_set("maxmemory", round((books.db.info("memory")["used_memory"] + 8e6) / 0.9))
    first = books.submit(**big)
    assert books.refusal(books.submit, **big) == "redis_full"
    books.run(books.store.remove("me", first, keep=True))
    books.submit(**big)


def test_a_key_never_waits_behind_another(books):
    for _ in range(20):
        books.submit()
    held = books.claim(room=4)
    late = books.submit(owner="you")
    assert len(held) == 4 and [claim.id for claim in books.claim(room=4, held=held)] == [late]


def test_greedy_keys_meet_their_quotas_and_leave_room_in_the_queue(books):
    books.store = JobStore(books.url, Limits(max_queue=16), shared=True)
    for owner, quota in (("first", 8), ("second", 4), ("third", 2)):
        ids = [books.submit(owner=owner) for _ in range(quota)]
        assert books.refusal(books.submit, owner=owner) == "queue_quota"
    books.run(books.store.remove("third", ids[0], keep=True))
    books.submit(owner="third"), books.submit(owner="modest")


def test_a_keys_share_of_memory_counts_reserved_room_results_and_uploads(books):
    books.store = JobStore(books.url, Limits(result_ttl=1), shared=True)
    big = {"measurements": [[1.0, 2.0]] * 400}  # 5 MB of result
    books.db.config_set("maxmemory", round((books.db.info("memory")["used_memory"] + 16e6) / 0.9))
    books.submit(**big)
    assert books.refusal(books.submit, **big) == "memory_quota"
    upload = books.store.upload("me", MATRIX, bytes(4_000_000))
    assert books.refusal(books.run, upload) == "memory_quota"
    assert books.refusal(books.submit, owner="you", measurements=[[1.0, 2.0]] * 2000) == "never_fits"
    books.run(books.store.remove("you", books.submit(owner="you", **big), keep=True))
    [claim] = books.claim()
    writer = books.first.writer()
    writer.write(bytes(4_000_000))
    assert books.finish(claim, payload=writer.finish())
    assert books.refusal(books.submit, **big) == "memory_quota"
    until(lambda: books.sweep() or set(books.db.hvals("genrecon:usage")) == {b"0"})
    books.submit(**big)


def test_a_result_with_a_chunk_missing_is_not_stored(books):
    job_id = books.submit()
    [claim], writer = books.claim(), books.first.writer()
    writer.write(bytes(3_000_000))
    books.db.delete(*books.db.keys("genrecon:staged:*"))  # as if it had expired during an outage
    assert not books.finish(claim, payload=writer.finish())
    assert books.get(job_id).status == "running" and not books.db.keys("genrecon:staged:*")


def test_data_of_a_later_format_is_left_alone(books):
    books.db.set("genrecon:format", 3)
    with pytest.raises(ResponseError, match="upgrade genrecon"):
        books.submit()


def test_rq_reads_our_jobs_and_workers(books):
    done, failed, running, canceled, queued = (books.submit() for _ in range(5))
    claims = books.claim(room=3)
    books.first.finish([Ending(claims[0], "", b"x"), Ending(claims[1], "diverged", b"why")], busy=True)
    books.run(books.store.remove("me", canceled, keep=True))
    queue = rq.Queue("toy:short", books.db, serializer=JSONSerializer)
    assert queue.job_ids == [queued]
    assert queue.started_job_registry.get_job_ids() == [running]
    assert queue.finished_job_registry.get_job_ids() == [done]
    assert queue.failed_job_registry.get_job_ids() == [failed]
    assert queue.fetch_job(canceled).is_canceled
    job = queue.fetch_job(done)
    assert job.is_finished and job.args == [] and job.enqueued_at <= job.started_at <= job.ended_at
    assert job.latest_result().worker_name == books.first.name
    command = [sys.executable, "-m", "rq.cli", "info", "--raw", "--url", books.url]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "queue toy:short 1, 1 executing, 1 finished, 1 failed" in shown
    assert f"worker {books.first.name}" in shown and "busy toy:short" in shown


def test_the_audit_sees_each_fault(books):
    twice, _ = books.submit(), books.submit()
    for _ in range(2):
        books.db.xadd(f"rq:results:{twice}", {"type": 1})
    found = audit(books.url, {twice, "vanished"})
    assert (found["accepted twice"], found["finished twice"], found["lost"]) == (1, 1, 1)


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_events_ends_each_job_once(books, seed):
    rng, workers = random.Random(seed), [books.first, books.worker()]
    ids, held, stored, canceled = [books.submit()], [], Counter(), set()

    def finish(worker, claim):
        stored[claim.id] += books.finish(claim, worker)

    for event in rng.choices(
        ["submit", "claim", "finish", "lapse", "cancel", "leave"], [3, 3, 3, 4, 1, 1], k=200
    ):
        worker, job_id = rng.choice(workers), rng.choice(ids[-8:])
        if event == "submit":
            ids.append(books.submit())
        elif event == "claim":
            held += [(worker, claim) for claim in books.claim(worker, room=2)]
        elif event == "finish" and held:
            finish(*rng.choice(held[-8:]))
        elif event == "lapse":
            books.sweep(job_id)
        elif event == "leave":
            worker.leave([claim for _, claim in held], blamed=False)
            worker.beat([], state="busy")
        elif event == "cancel" and books.run(books.store.remove("me", job_id, True)).status == "canceled":
            canceled.add(job_id)
    books.sweep(*ids)
    while claims := books.claim():
        for claim in claims:
            finish(books.first, claim)
    for job_id in ids:
        job = books.get(job_id)
        assert stored[job_id] + (job_id in canceled) + (job.error_code == "worker_lost") == 1
        assert (job.status == "succeeded") == stored[job_id]
    assert books.db.hget("genrecon:stats", "reserved") in (b"0", None)
    leftovers = ("genrecon:li*", "genrecon:leases", "genrecon:input:*", "rq:wip:*", "rq:queue:*")
    assert not any(books.db.keys(pattern) for pattern in leftovers)
