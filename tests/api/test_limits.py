"""Each limit at its default, against an API whose memory and processor time are capped.

`pytest -s` prints how long each refusal took.
"""

import base64
import io
import json
import os
import resource
import sys
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

from genrecon.schema.arrays import write_npy
from genrecon.schema.limits import MIB, Limits
from tests.service_parts import FOREVER, NPZ, body, refused, rig

LIMITS = Limits()
JSON = {"Content-Type": "application/json"}


def encoded(data):
    return {"npy": base64.b64encode(data).decode()}


def boastful_npy():
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    )
    return file.getvalue() + bytes(8)


def job(**rest):
    return json.dumps(body(**rest)).encode()


def ones(*shape):
    return encoded(write_npy(np.ones(shape, np.int8)))


CASES = {
    "nesting": (lambda: b"[" * (30 * MIB), "max_json_depth"),
    "values": (lambda: b'{"measurements":[' + b"0," * (15 * MIB) + b"0]}", "max_json_values"),
    "empty lists": (lambda: b'{"measurements":[' + b"[]," * (10 * MIB) + b"[]]}", "max_json_values"),
    "fields": (lambda: json.dumps(dict.fromkeys(range(500_000), 0)).encode(), "fields"),
    "npy header": (lambda: job(measurements=encoded(boastful_npy())), "claims shape"),
    "images": (lambda: job(measurements=ones(10_000_000, 2)), "max_images"),
    "images as lists": (lambda: job(measurements=[[1, 2]] * 60_000), "max_images"),
    "measurements": (lambda: job(measurements=ones(20_000_000)), "max_measurements"),
    "steps": (lambda: job(steps=10**7), "max_steps"),
    "work": (lambda: job(sampler={"steps": 10**6, "chains": 4096}), "max_work"),
    "draws": (
        lambda: job(sampler={"steps": 10**6, "chains": 100, "thin": 1, "burn_in": 0}),
        "max_result_bytes",
    ),
}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("needs prlimit")
    with rig(tmp_path_factory.mktemp("capped")) as running:
        running.worker()
        running.submit(measurements=ones(1000, 400))  # starts the thread that reads large bodies
        pid = running.api.process.pid
        size = int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.prlimit(pid, resource.RLIMIT_AS, (size + 600 * MIB,) * 2)
        resource.prlimit(pid, resource.RLIMIT_CPU, (30, 30))
        yield running


@pytest.mark.parametrize("case", CASES)
def test_a_job_over_a_limit_is_refused_with_the_limit(capped, case):
    make, word = CASES[case]
    answer = capped.http.post("/reconstruct", content=make(), headers=JSON)
    print(f"{case}: {answer.elapsed.total_seconds():.3f} s")
    refused(answer, 422, word, str(getattr(LIMITS, word, "")))


@pytest.mark.parametrize(
    ("path", "limit"), [("/reconstruct", "max_body_bytes"), ("/matrices", "max_upload_bytes")]
)
def test_a_large_body_is_refused_before_it_is_sent(capped, path, limit):
    connection = HTTPConnection(capped.stack.url.removeprefix("http://"), timeout=30)
    connection.request("POST", path, headers={"Content-Length": str(10**12)})
    answer = connection.getresponse()
    assert answer.status == 413 and f"{getattr(LIMITS, limit)} ({limit})" in answer.read().decode()
    connection.close()


def test_a_body_of_undeclared_length_is_cut_off(capped):
    answer = capped.http.post(
        "/reconstruct", content=(b" " * MIB for _ in range(LIMITS.max_body_bytes // MIB + 8)), headers=JSON
    )
    refused(answer, 413, "max_body_bytes")


def test_an_upload_is_not_taken_at_its_headers_word(capped):
    refused(capped.http.post("/matrices", content=boastful_npy()), 422, "claims shape")


def test_a_job_at_the_limits_is_accepted(capped):
    for rest in (
        {"steps": FOREVER},
        {"measurements": ones(10_000, 98)},
        {"measurements": [[0.5] * 1000] * 1000},
    ):
        capped.http.delete(f"/jobs/{capped.submit(**rest)}")


@pytest.mark.slow
def test_limits_are_settings(tmp_path):
    with rig(tmp_path, "--max-matrices=1", "--max-matrix-entries=2000", "--max-wait=1") as parts:
        parts.worker()
        upload = lambda *shape: parts.http.post("/matrices", content=write_npy(np.ones(shape)))  # noqa: E731
        refused(parts.http.post("/reconstruct", json=body()), 422, "2352", "2000 (max_matrix_entries)")
        refused(upload(3, 784), 422, "2000 (max_matrix_entries)")
        first = upload(2, 784).json()
        assert upload(2, 784).json() == first
        second = upload(1, 784).json()
        assert parts.http.get("/matrices").json() == [second]
        needs_it = parts.submit(FOREVER, measurements=[1.0], sensing={"kind": "matrix", "id": second["id"]})
        refused(upload(2, 784), 409, "1 (max_matrices)")
        parts.http.post(f"/jobs/{needs_it}/cancel")
        assert parts.http.delete(f"/matrices/{second['id']}").status_code == 204
        mask = {"sensing": {"kind": "mask", "seed": 0}}
        assert parts.ended(parts.submit(FOREVER, **mask))["status"] == "running"

        done = parts.submit(seed=8, **mask)
        parts.ended(done)
        parts.api.kill()
        parts.api.command = [*parts.api.command, f"--redis-disk={tmp_path}", f"--min-free-disk={2**53}"]
        parts.api.start()
        refused(parts.http.post("/reconstruct", json=body(**mask)), 503, "min_free_disk")
        assert parts.health() == "full"
        assert parts.http.get(f"/jobs/{done}/result", headers=NPZ).content == b"8"
