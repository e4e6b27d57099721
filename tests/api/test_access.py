import json

import httpx
import numpy as np
import pytest

from genrecon.schema.arrays import write_npy
from tests.service_parts import body, refused, rig

MINE, YOURS = "first-secret-key", "second-secret-key"
YOU = {"Authorization": f"Bearer {YOURS}"}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with rig(tmp_path_factory.mktemp("locked"), keys=(MINE, YOURS)) as running:
        running.worker()
        yield running


def test_every_route_but_health_needs_a_key(locked):
    with httpx.Client(base_url=locked.stack.url, timeout=90, trust_env=False) as stranger:
        for path, methods in stranger.get("/openapi.json").json()["paths"].items():
            for method in methods:
                answer = stranger.request(method, path.replace("{id}", "0" * 32))
                if path.startswith("/health"):
                    assert answer.is_success
                else:
                    refused(answer, 401, "Authorization")
                    assert answer.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(
    "header", ["Bearer", "Bearer first", f"Bearer {MINE}x", f"Basic {MINE}", MINE, b"Bearer \xff"]
)
def test_a_wrong_key_is_refused(locked, header):
    refused(locked.http.get("/models", headers={"Authorization": header}), 401)


def test_a_key_sees_only_its_own(locked):
    http, once = locked.http, {"Idempotency-Key": "same"}
    matrix = http.post("/matrices", content=write_npy(np.ones((3, 784)))).json()["id"]
    job_id = http.post("/reconstruct", json=body(), headers=once).json()["id"]
    locked.ended(job_id)
    for path in ("", "/result", "/chains", "/image.png", "/events"):
        refused(http.get(f"/jobs/{job_id}{path}", headers=YOU), 404)
    for path in (f"/jobs/{job_id}", f"/matrices/{matrix}"):
        refused(http.delete(path, headers=YOU), 404)
        assert http.get(path).status_code == 200
    assert http.get("/jobs", headers=YOU).json() == []
    refused(http.post("/reconstruct", json=body(sensing={"kind": "matrix", "id": matrix}), headers=YOU), 422)
    assert http.post("/reconstruct", json=body(), headers=once | YOU).json()["id"] != job_id


def test_logs_are_json_with_the_job_id_and_without_keys_or_measurements(locked):
    job_id = locked.submit(measurements=[0.987654321, 2.0])
    locked.http.post("/reconstruct", json=body(measurements=[0.987654321, "x"]))
    locked.ended(job_id), locked.ended(locked.submit())
    text = locked.log.read_text()
    assert not any(secret in text for secret in (MINE, YOURS, "987654321"))
    entries = [json.loads(line) for line in text.splitlines()]
    assert {entry["message"] for entry in entries if entry.get("job") == job_id} == {
        "accepted",
        "started",
        "succeeded",
    }
    stored = b"".join(path.read_bytes() for path in locked.log.parent.glob("data/appendonlydir/*"))
    assert job_id.encode() in stored and MINE.encode() not in stored


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
    ],
)
def test_other_websites_cannot_drive_a_keyless_server(http, headers):
    refused(http.post("/reconstruct", json=body(model="mnist-vae"), headers=headers), 403)
    refused(http.get("/jobs", headers=headers), 403)


def test_its_own_page_and_a_followed_link_get_through(http, server):
    own = {"Origin": server.url, "Sec-Fetch-Site": "same-origin"}
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    for headers in (own, link, {"Host": "localhost:8000"}, {"Host": "[::1]:8000"}):
        assert http.get("/models", headers=headers).status_code == 200
