import io

import numpy as np
import pytest
import torch

from genrecon.operators import build
from genrecon.priors.registry import Registry
from genrecon.schema.sampler import SPECS
from genrecon.schema.sensing import Gaussian


@pytest.fixture(scope="module")
def digit():
    latent = np.random.default_rng(0).standard_normal((1, 32), dtype=np.float32)
    with torch.no_grad():
        return (Registry().load("mnist-vae").generator(torch.tensor(latent)).numpy() + 1) / 2


def reconstruct(http, digit, **sampler):
    body = {
        "model": "mnist-vae",
        "measurements": build(Gaussian(seed=1), (1, 28, 28), 157).measure(digit).tolist(),
        "sensing": {"kind": "gaussian", "seed": 1},
        "sampler": sampler,
        "refine": "none",
        "seed": 0,
    }
    job = http.post("/reconstruct", json=body, headers={"Prefer": "wait=80"}).json()
    assert job["status"] == "succeeded"
    return f"/jobs/{job['id']}"


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECS)
def test_each_sampler_recovers_a_digit_with_its_defaults(http, digit, name):
    result = http.get(f"{reconstruct(http, digit, name=name)}/result").json()
    assert -10 * np.log10(np.square(np.array(result["images"]) - digit).mean()) > 22
    assert result["warnings"] == []
    assert result["resolved"]["request"]["sampler"]["name"] == name


@pytest.mark.slow
def test_the_chains_open_in_arviz_and_give_the_reported_diagnostics(http, digit):
    import arviz

    job = reconstruct(http, digit, name="sghmc", steps=100)
    result = http.get(f"{job}/result").json()
    used = np.array(result["chain_status"][0]) == "ok"
    chains = np.load(io.BytesIO(http.get(f"{job}/chains", headers={"Accept": "application/x-npz"}).content))
    data = arviz.from_dict(posterior={"z": chains["latents"][0, used], "loss": chains["losses"][0, used]})
    assert data.posterior["z"].shape == (used.sum(), 40, 32)
    (diagnostics,) = result["diagnostics"]
    assert diagnostics["ess"] == pytest.approx(float(arviz.ess(data, var_names="loss")["loss"]))
    assert diagnostics["r_hat"] == pytest.approx(float(arviz.rhat(data, var_names="loss")["loss"]), rel=1e-3)
