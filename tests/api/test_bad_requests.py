import base64
import io
import json

import numpy as np
import pytest

from genrecon.schema.arrays import write_npy
from tests.service_parts import body, refused


def npy(array, **rest):
    file = io.BytesIO()
    np.save(file, array, **rest)
    return {"npy": base64.b64encode(file.getvalue()).decode()}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"measurements": [1, float("nan")]}, ["measurements", "finite"]),
        ({"measurements": [1, float("inf")]}, ["measurements", "finite"]),
        ({"measurements": [1e39] * 50_000}, ["measurements", "1e+39"]),
        ({"measurements": [10**400]}, ["measurements"]),
        ({"measurements": [[1, 2], [3]]}, ["measurements", "equal lengths"]),
        ({"measurements": [[1], [2]]}, ["measurements", "flatten"]),
        ({"measurements": [1, [2]]}, ["measurements"]),
        ({"measurements": []}, ["measurements"]),
        ({"measurements": ["1"]}, ["measurements"]),
        ({"measurements": npy(np.array([1j]))}, ["measurements", "complex"]),
        ({"measurements": npy(np.array([{}]), allow_pickle=True)}, ["measurements", "plain numbers"]),
        ({"measurements": {"npy": "???"}}, ["measurements", "base64"]),
        ({"model": "nope"}, ["model", "mnist-vae"]),
        ({"model": "../mnist-vae"}, ["model"]),
        ({"sampler": {"steps": 10**12}}, ["steps"]),
        ({"sampler": {"steps": 0}}, ["steps"]),
        ({"sampler": {"chains": 10**9}}, ["chains"]),
        ({"sampler": {"step_size": float("nan")}}, ["step_size"]),
        ({"sampler": {"name": "nope"}}, ["sampler", "cs-sgld"]),
        ({"sampler": {"name": ["x"]}}, ["sampler"]),
        ({"sampler": {"init": [0.0]}}, ["sampler.init"]),
        ({"sensing": {"kind": "x" * 100_000}}, ["sensing", "gaussian"]),
        ({"sensing": {"kind": "gaussian"}}, ["seed"]),
        ({"sensing": {"kind": "downsample", "factor": 2}}, ["measurements", "196"]),
        ({"sensing": {"kind": "matrix", "id": "0" * 64}}, ["sensing.id", "POST /matrices"]),
        ({"noise_std": -1}, ["noise_std"]),
        ({"pixel_range": [1, 1]}, ["pixel_range"]),
        ({"stepz": 1}, ["stepz", "unknown field"]),
    ],
)
def test_a_bad_field_is_named_in_a_short_422(http, change, words):
    content = json.dumps(body(model="mnist-vae") | change)
    refused(
        http.post("/reconstruct", content=content, headers={"Content-Type": "application/json"}), 422, *words
    )


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"null", b"\xff\xfe", b'{"\\ud800": 1}', b"]" * 99])
def test_a_body_that_is_no_json_object_is_refused(http, content):
    refused(http.post("/reconstruct", content=content), 422, "body")


@pytest.mark.parametrize(
    "array", [np.ones(5), np.zeros((2, 2)), np.full((2, 2), np.nan), np.ones((2, 2, 2, 2))]
)
def test_a_bad_matrix_is_refused(http, array):
    refused(http.post("/matrices", content=write_npy(array)), 422, "body")


def test_a_matrix_of_the_wrong_shape_is_refused_with_the_remedy(http):
    matrix = http.post("/matrices", content=write_npy(np.ones((784, 3)))).json()["id"]
    request = body(model="mnist-vae", sensing={"kind": "matrix", "id": matrix})
    refused(http.post("/reconstruct", json=request), 422, "transpose")


def test_other_mistakes_are_problem_documents_too(http):
    refused(http.post("/reconstruct", data={"a": "b"}), 415, "application/json")
    refused(http.get("/reconstruct"), 405)
    refused(http.get("/nowhere"), 404)
    refused(http.get("/jobs/*"), 404, "id")
    refused(http.get("/jobs?limit=0"), 422, "limit")
