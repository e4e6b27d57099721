import numpy as np
import pytest
import torch

from genrecon.priors.registry import Registry
from genrecon.schema.sampler import SPECS
from genrecon.schema.sensing import Gaussian
from genrecon.sensing.build import build


@pytest.fixture(scope="module")
def digit():
    latent = np.random.default_rng(0).standard_normal((1, 32), dtype=np.float32)
    with torch.no_grad():
        return (Registry().load("mnist-vae").generator(torch.tensor(latent)).numpy() + 1) / 2


@pytest.mark.parametrize("name", SPECS)
def test_each_sampler_recovers_a_digit_with_its_defaults(http, digit, name):
    body = {
        "model": "mnist-vae",
        "measurements": build(Gaussian(seed=1), (1, 28, 28), 157).measure(digit).tolist(),
        "sensing": {"kind": "gaussian", "seed": 1},
        "sampler": {"name": name},
        "refine": "none",
        "seed": 0,
    }
    job = http.post("/reconstruct", json=body, headers={"Prefer": "wait=80"}).json()
    assert job["status"] == "succeeded"
    result = http.get(f"/jobs/{job['id']}/result").json()
    assert -10 * np.log10(np.square(np.array(result["images"]) - digit).mean()) > 22
    assert result["warnings"] == []
    assert result["resolved"]["request"]["sampler"]["name"] == name
