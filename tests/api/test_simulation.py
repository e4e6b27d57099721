import base64

import numpy as np
import pytest

from genrecon.cli.demo_pictures import draw_digits
from genrecon.client import Sensor
from genrecon.files.pictures import write_png

X = draw_digits()[4]
SIMULATION = {
    "model": "mnist-vae",
    "picture": base64.b64encode(write_png(X[None])).decode(),
    "sensing": {"kind": "gaussian", "seed": 7},
    "m": 98,
}


def test_simulation_is_the_clients_operator(http):
    sensing = {"kind": "hadamard", "split": True}
    body = SIMULATION | {"sensing": sensing, "noise_std": 0.1, "noise_seed": 5}
    answer, sensor = http.post("/simulate", json=body).json(), Sensor(sensing, X.shape, 98)
    np.testing.assert_allclose(answer["measurements"], sensor.measure(X, 0.1, 5), atol=1e-4)
    assert answer["operator_fingerprint"] == sensor.fingerprint()


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("/simulate", SIMULATION | {"picture": "aGVsbG8="}, "known format"),
        ("/simulate", SIMULATION | {"picture": "*"}, "picture"),
        ("/simulate", SIMULATION | {"m": None}, "how many"),
        ("/simulate", SIMULATION | {"m": 10**400}, "m: "),
        ("/simulate", SIMULATION | {"m": 10**8}, "max_measurements"),
        ("/simulate", SIMULATION | {"m": 30_000}, "genrecon measure"),
        (
            "/simulate",
            SIMULATION | {"sensing": {"kind": "gaussian", "seed": 1, "rng": "torch-cpu"}},
            "no torch",
        ),
        ("/simulate", SIMULATION | {"sensing": {"kind": "matrix", "id": "0" * 64}}, "sensing.id"),
        ("/measurements", {"name": "y.MAT", "content": ""}, "genrecon reconstruct"),
        ("/measurements", {"name": "y.csv", "content": "MSwy" * 2**20}, "genrecon reconstruct"),
    ],
)
def test_what_the_routes_refuse(http, route, body, cause):
    answer = http.post(route, json=body)
    assert answer.status_code == 422 and cause in answer.json()["detail"], answer.text
