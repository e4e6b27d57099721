"""Requests, uploads and results of many chunks, through the real API, Redis and runner."""

import io
import json
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import sparse

from genrecon.client import Client
from genrecon.operators import array_id
from genrecon.schema.arrays import write_npy, write_upload
from genrecon.schema.limits import MIB
from genrecon.schema.result import Result
from tests.service_parts import NPZ, WAIT, refused, rig, until

RNG = np.random.default_rng(0)
SHAPE = (3, 1024, 512)
IMAGE = RNG.random(SHAPE, np.float32)
ECHO = {"model": "echo", "sampler": {"steps": 1}}
WHOLE = {"shape": SHAPE, "sensing": {"kind": "downsample", "factor": 1}, **ECHO}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    with rig(tmp_path_factory.mktemp("large"), "--max-downloads=20") as running:
        running.worker(lease=60)
        yield running


@pytest.fixture(scope="module")
def job(parts):
    with Client(parts.stack.url) as client:
        return f"/jobs/{client.wait(client.submit(IMAGE.ravel(), **WHOLE).id).id}"


def test_every_form_of_a_large_result_holds_what_was_sent(parts, job):
    result = Result.from_npz(parts.http.get(f"{job}/result", headers=NPZ).content)
    np.testing.assert_array_equal(result.images[0], IMAGE)
    plain = parts.http.get(f"{job}/result").json()
    np.testing.assert_array_equal(np.float32(plain["images"][0]), IMAGE)
    assert plain["resolved"]["request"]["shape"] == list(SHAPE) and "phase" not in plain
    with np.load(io.BytesIO(parts.http.get(f"{job}/chains", headers=NPZ).content)) as chains:
        assert set(chains) == {"draws", "losses"}
        np.testing.assert_array_equal(chains["draws"], result.draws)
    picture = Image.open(io.BytesIO(parts.http.get(f"{job}/image.png").content))
    np.testing.assert_allclose(np.array(picture).transpose(2, 0, 1) / 255, IMAGE, atol=1 / 255)
    assert not parts.db.keys("genrecon:staged:*")


def test_every_view_shows_the_warnings(parts, job):
    assert (
        parts.http.get(job).json()["warnings"] == parts.http.get("/jobs").json()[-1]["warnings"] == ["echo"]
    )
    for view in ("result", "chains", "image.png"):
        answer = parts.http.get(f"{job}/{view}", headers=NPZ)
        assert answer.headers["x-warnings"] == "echo"
    assert Image.open(io.BytesIO(answer.content)).text["Warning"].startswith("echo: ")


def test_a_job_gets_its_uploads_in_order_and_a_complex_image_has_a_phase(parts):
    mask = np.ones((16, 24), bool)
    coils = (RNG.normal(size=(400, 16, 24)) + 1j).astype(complex)
    y = np.exp(1j * np.linspace(-3, 3, coils.size))
    with Client(parts.stack.url) as client:
        sensing = {"kind": "fourier", "mask": mask, "coils": coils}
        submission = client.submit(y, shape=(1, 16, 24), sensing=sensing, **ECHO)
        seen = submission.result().summary.resolved.operator_fingerprint
        assert {matrix.shape for matrix in client.matrices()} >= {mask.shape, coils.shape}
    assert seen == f"{array_id(mask)} {array_id(coils)}"
    result = parts.http.get(f"/jobs/{submission.id}/result").json()
    np.testing.assert_allclose(np.ravel(result["phase"]), np.angle(y[: mask.size]), atol=1e-6)
    chains = parts.http.get(f"/jobs/{submission.id}/chains").json()
    assert np.shape(chains["draws"]) == (1, 1, 1, 1, 16, 24) and "latents" not in chains


def test_a_sparse_matrix_is_stored_whatever_its_format_but_not_beyond_the_limit(parts):
    matrix, file = sparse.random_array((64, 64), density=0.1, rng=RNG), io.BytesIO()
    sparse.save_npz(file, matrix.tocoo())
    stored = parts.http.post("/matrices", content=file.getvalue(), headers={"Content-Type": NPZ["Accept"]})
    assert stored.json() == parts.http.post("/matrices", content=write_upload(matrix)).json()
    with Client(parts.stack.url) as client:
        result = client.reconstruct(np.ones(64), shape=(1, 8, 8), sensing=matrix, **ECHO)
    assert result.summary.resolved.operator_fingerprint == stored.json()["id"]
    bomb = io.BytesIO()
    np.savez_compressed(bomb, data=np.broadcast_to(np.int8(0), 257 * MIB))
    refused(parts.http.post("/matrices", content=bomb.getvalue()), 422, "max_upload_bytes")


def test_a_binary_request_is_the_same_as_its_json(parts):
    def post(save=np.savez, **arrays):
        file = io.BytesIO()
        save(file, **arrays)
        headers = {"Content-Type": NPZ["Accept"], "Idempotency-Key": "same"}
        return parts.http.post("/reconstruct", content=file.getvalue(), headers=headers)

    fields, y = WHOLE | {"shape": [1, 8, 8]}, np.arange(64.0)
    first = parts.http.post(
        "/reconstruct", json=fields | {"measurements": y.tolist()}, headers=WAIT | {"Idempotency-Key": "same"}
    )
    assert post(request=json.dumps(fields), measurements=y).json()["id"] == first.json()["id"]
    refused(post(measurements=y), 422, "numpy.savez")
    refused(post(np.savez_compressed, request=json.dumps(fields), measurements=y), 422, "compressed")
    refused(post(request=json.dumps(fields), measurements=y * np.nan), 422, "measurements", "finite")
    refused(post(request="{}", measurements=y), 422, "model")
    headers = {"Content-Type": NPZ["Accept"]}
    refused(parts.http.post("/reconstruct", content=write_npy(y), headers=headers), 422, "numpy.savez")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_stalled_downloads_take_little_memory_and_are_counted(parts, job):
    def resident():
        pids = (parts.api.process.pid, parts.redis.process.pid)
        return sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 for pid in pids)

    before, stalled = resident(), []
    for index in range(20):
        stalled.append(socket.create_connection(parts.stack.url.removeprefix("http://").split(":")))
        accept = NPZ["Accept"] if index % 2 else "*/*"
        stalled[-1].sendall(
            f"GET {job}/result HTTP/1.1\r\nHost: localhost\r\nAccept: {accept}\r\n\r\n".encode()
        )
        assert stalled[-1].recv(12) == b"HTTP/1.1 200"
    refused(parts.http.get(f"{job}/result"), 429, "20 (max_downloads)")
    assert resident() - before < 150 * MIB  # The twenty answers come to 800 MB.
    for connection in stalled:
        connection.close()
    until(lambda: parts.http.get(f"{job}/chains", headers=NPZ).status_code == 200)
