"""Any request that the schema accepts ends in a finite result or a named failure, whatever its company."""

import json

import numpy as np
import pytest

from genrecon.engine import Engine
from genrecon.priors.folder import Model
from genrecon.priors.networks import Denoiser
from genrecon.schema.manifest import DenoiserSpec
from genrecon.schema.request import Request
from genrecon.schema.result import Result
from tests.parts import Models, random_dcgan, run_all

CHOICES = {
    "noise_std": [None, 0.0, 1e-18, 0.1, 1e18],
    "pixel_range": [(0, 1), (0, 1), (-1e18, 1e18), (0, 1e-11), (1000, 1001)],
    "refine": ["auto", "auto", "none"],
    "sensing": [
        {"kind": "gaussian", "seed": 0},
        {"kind": "gaussian", "seed": 0, "scale": 1e-18},
        {"kind": "bernoulli", "seed": 0, "values": "binary", "scale": 1e18},
        {"kind": "mask", "seed": 0},
        {"kind": "hadamard"},
    ],
}
SAMPLER = {
    "steps": [1, 2, 25],
    "chains": [1, 2],
    "beta": [None, None, None, 1e-18, 1e18],
    "step_size": [None, None, None, 1e-18, 1e18],
    "radius": [None, None, 1e-18, 1e18],
    "prior_weight": [1.0, 1.0, 0.0, 1e18],
    "init": ["prior", "warm"],
    "thin": [None, 10**7],
}


@pytest.mark.slow
def test_extreme_requests():
    random, models = np.random.RandomState(0), Models(tiny=random_dcgan(6, 4, (1, 8, 8)))
    bare = models.extra["tiny"]
    manifest = bare.manifest.model_copy(update={"denoiser": DenoiserSpec(width=4)})
    models.extra["tiny"] = Model(manifest, bare.generator, Denoiser(4, 1).eval().requires_grad_(False))
    engine, requests = Engine(models, "cpu"), {}

    def pick(choices):
        return {name: values[random.randint(len(values))] for name, values in choices.items()}

    for key in map(str, range(150)):
        y = random.choice([0, 1e-300, 1, 1, 1e18]) * random.uniform(-1, 1, random.choice([1, 2, 30, 64]))
        requests[key] = Request(model="tiny", measurements=y, sampler=pick(SAMPLER), seed=0, **pick(CHOICES))
        engine.submit(key, requests[key])
    outcomes = run_all(engine)
    for key, (_, result, error) in outcomes.items():
        if error is not None:
            assert error.code == "diverged", (requests[key].recipe, error)
            continue
        assert np.isfinite(result.images).all() and np.isfinite(result.std).all(), requests[key].recipe
        json.dumps(result.summary.model_dump(), allow_nan=False)
        assert Result.from_npz(result.to_npz()).summary.diagnostics == result.summary.diagnostics
    assert sum(outcome.error is None for outcome in outcomes.values()) > 50
