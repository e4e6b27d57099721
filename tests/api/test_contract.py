"""The routes, on a real `genrecon serve` with the real engine."""

import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from genrecon.api.results import ChainsBody, ResultBody
from genrecon.schema.arrays import write_npy
from genrecon.schema.result import Result
from genrecon.schema.sampler import ALL_SPECS
from tests.service_parts import FOREVER, NPZ, WAIT, body, refused, until

ROWS, COLUMNS = np.mgrid[:28, :28] - 13.5
RING = np.clip(2 - 8 * np.abs(np.hypot(ROWS / 8.5, COLUMNS / 6) - 1), 0, 1)
BAR = np.clip(2 - np.abs(COLUMNS), 0, 1) * (np.abs(ROWS) < 10)
TRUTH = np.stack([RING, BAR])[:, None]
A = np.random.RandomState(7).standard_normal((150, 784)) / np.sqrt(150)
SAMPLER = {"steps": 100, "chains": 2, "burn_in": 90, "thin": 2}
REQUEST = body(model="mnist-vae", measurements=(TRUTH.reshape(2, -1) @ A.T).tolist(), sampler=SAMPLER, seed=0)


def run(http, request):
    answer = http.post("/reconstruct", json=request, headers=WAIT)
    assert answer.status_code == 200 and answer.json()["status"] == "succeeded", answer.text
    return answer.headers["location"]


@pytest.fixture
def job(http):
    """The path of one ended job, the same for every test."""
    return http.post("/reconstruct", json=REQUEST, headers=WAIT | {"Idempotency-Key": __name__}).headers[
        "location"
    ]


def test_measurements_go_in_and_their_images_come_out(http, job):
    status, result = http.get(job).json(), http.get(f"{job}/result").json()
    assert (status["status"], status["progress"], status["error"]) == ("succeeded", 1, None)
    assert status["timings"]["run_seconds"] > 0
    assert ResultBody(**result).model_dump(mode="json", exclude_unset=True) == result
    errors = np.mean((np.array(result["images"]) - TRUTH) ** 2, axis=(1, 2, 3))
    assert (errors < 0.2 * np.mean(TRUTH**2, axis=(1, 2, 3))).all()
    assert np.shape(result["final_losses"]) == np.shape(result["chain_status"]) == (2, 2)


def test_json_and_npz_agree(http, job):
    stored = Result.from_npz(http.get(f"{job}/result", headers=NPZ).content)
    result, chains = http.get(f"{job}/result").json(), ChainsBody(**http.get(f"{job}/chains").json())
    np.testing.assert_array_equal(np.float32(result["images"]), stored.images)
    assert stored.latents.shape == (2, 2, 5, 32)
    np.testing.assert_array_equal(np.array(chains.latents, np.float32), stored.latents)
    with np.load(io.BytesIO(http.get(f"{job}/chains", headers=NPZ).content)) as file:
        np.testing.assert_array_equal(file["losses"], np.array(chains.losses, stored.losses.dtype))


def test_pictures(http, job):
    def picture(query):
        return np.array(Image.open(io.BytesIO(http.get(f"{job}/image.png?{query}").content)))

    result = http.get(f"{job}/result").json()
    np.testing.assert_allclose(picture("image=1") / 255, result["images"][1][0], atol=1 / 255)
    white = float(http.get(f"{job}/image.png?view=std&image=0").headers["x-white-level"])
    np.testing.assert_allclose(
        picture("view=std&image=0") / 255 * white, result["std"][0][0], atol=white / 250
    )
    assert picture("scale=2").shape == (56, 116) and picture("view=draws").shape == (58, 118)
    refused(http.get(f"{job}/image.png?image=2"), 422, "image")


def test_the_resolved_request_repeats_the_run_and_an_uploaded_matrix_gives_the_same(http):
    short = {**REQUEST, "sampler": {"steps": 8, "chains": 1}, "refine": "none", "seed": None}
    first = http.get(f"{run(http, short)}/result").json()
    again = first["resolved"]["request"] | {"measurements": short["measurements"]}
    assert http.get(f"{run(http, again)}/result").json()["images"] == first["images"]
    matrix = http.post(
        "/matrices", content=write_npy(A), headers={"Content-Type": "application/x-npy"}
    ).json()
    uploaded = run(http, again | {"sensing": {"kind": "matrix", "id": matrix["id"]}})
    np.testing.assert_allclose(http.get(f"{uploaded}/result").json()["images"], first["images"], atol=0.02)


def test_a_live_job_is_canceled_and_an_ended_one_deleted(http):
    answer = http.post("/reconstruct", json=body(FOREVER, "mnist-vae"), headers={"Prefer": "wait=0.1"})
    path = answer.headers["location"]
    assert answer.status_code == 202 and path == f"/jobs/{answer.json()['id']}"
    with http.stream("GET", f"{path}/events") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        lines = stream.iter_lines()
        events = (json.loads(line[6:]) for line in lines if line.startswith("data: "))
        assert next(event for event in events if event["loss"] is not None)["status"] == "running"
        refused(http.get(f"{path}/result"), 409, "running")
        assert http.delete(path).json()["status"] == "canceled"
        last = list(lines)[-3:]
    assert last[0] == "event: end" and '"status":"canceled"' in last[1]
    until(lambda: 'genrecon_workers{state="idle"} 1' in http.get("/metrics").text)
    refused(http.get(f"{path}/result"), 409, "canceled")
    assert http.delete(f"{path}?only=cancel").json()["status"] == "canceled"
    assert http.delete(path).status_code == 204
    refused(http.get(path), 404)


def test_a_diverging_job_fails_alone_and_the_metrics_count_it(http):
    def metrics():
        families = text_string_to_metric_families(http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    before = metrics()
    neighbour = http.post("/reconstruct", json=body(60, "mnist-vae")).headers["location"]
    wild = body(model="mnist-vae", sampler={"steps": 60, "chains": 1, "step_size": 1e12, "beta": 1})
    bad = http.post("/reconstruct", json=wild, headers=WAIT).json()
    assert (bad["status"], bad["error_code"]) == ("failed", "diverged") and "step_size" in bad["error"]
    refused(http.get(f"/jobs/{bad['id']}/result"), 409, "step_size")
    assert http.get(neighbour, headers=WAIT).json()["status"] == "succeeded"
    after = metrics()
    for key in [
        ("genrecon_failures_total", "diverged"),
        ("genrecon_jobs_total", "succeeded"),
        ("genrecon_job_run_seconds_count",),
        ("genrecon_job_wait_seconds_bucket", "+Inf"),
    ]:
        assert after[key] == before.get(key, 0) + 1
    assert after["genrecon_queue_depth", "mnist-vae:short"] == 0
    until(
        lambda: any(
            key[0] == "genrecon_chain_steps_total" and value >= 60 for key, value in metrics().items()
        )
    )


def test_models_and_samplers(http):
    models = {model["name"]: model for model in http.get("/models").json()}
    assert (models["mnist-vae"]["shape"], models["mnist-vae"]["latent"]) == ([1, 28, 28], 32)
    assert (models["natural"]["shape"], models["natural"]["latent"]) == (None, None)
    assert len(models) == 5 and all(model["workers"] == 1 for model in models.values())
    samplers = http.get("/samplers").json()
    assert [sampler["name"] for sampler in samplers] == list(ALL_SPECS)
    assert all(
        sampler["description"] and "steps" in sampler["parameters"]["properties"] for sampler in samplers
    )


def test_the_documented_examples_run(http):
    content = http.get("/openapi.json").json()["paths"]["/reconstruct"]["post"]["requestBody"]["content"]
    examples = content["application/json"]["examples"]
    assert examples
    for example in examples.values():
        image = np.array(http.get(f"{run(http, example['value'])}/result").json()["images"])[0, 0]
        assert np.mean((image - RING) ** 2) < 0.2 * np.mean(RING**2)


def test_the_docs_page_needs_no_other_host(http):
    sources = re.findall(r'(?:src|href)="(.*?)"', http.get("/docs").text)
    assert len(sources) == 3
    assert all(source.startswith("/static") and http.get(source).is_success for source in sources)


def test_the_api_loads_no_torch():
    code = (
        "import sys, genrecon.cli.main; from genrecon.api.app import create_app, Limits;"
        "create_app('redis://127.0.0.1:1', Limits()).openapi(); print({'torch', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
