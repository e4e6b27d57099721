"""Each route to a prior of one's own, from its documented call to an image that a real server recovers."""

import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

from genrecon.cli.local import local_server
from genrecon.cli.main import app
from genrecon.client import Client
from genrecon.priors.registry import Registry
from genrecon.training import import_denoiser
from genrecon.training.drawings import drawing
from tests.training import foreign

# Not a multiple of any network's side or tile.
TRUTH = drawing(np.random.default_rng(7))[None, :1, 60:105, 60:111] / 255


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("priors")
    models = folder / "models"
    import_denoiser(foreign.drunet(), "drunet", models_dir=models)
    import_denoiser(foreign.dncnn(), "dncnn", models_dir=models)
    foreign.pipeline().save_pretrained(folder / "ddpm")
    np.save(folder / "scenes.npy", foreign.scenes()[:, :1])
    train = f"train {folder}/scenes.npy --crop 16 --drawn 0 --device cpu"
    for line in (
        f"models import {folder}/ddpm",
        f"{train} --name trained --kind denoiser --width 8 --multipliers 1,2 --steps 100 --rate 5e-3",
        f"{train} --name tuned --from natural --steps 2",
    ):
        ran = CliRunner().invoke(app, [*shlex.split(line), f"--models-dir={models}"], catch_exceptions=False)
        assert ran.exit_code == 0, ran.output
    return models


@pytest.fixture(scope="module")
def client(models):
    with local_server(None, "--threads=1", f"--models-dir={models}") as server, Client(server.url) as client:
        yield client


@pytest.mark.slow
def test_each_denoiser_recovers_the_image_in_its_own_way(client, models):
    sensing = {"kind": "gaussian", "seed": 1}
    sensor = client.sensor("natural", sensing, TRUTH.size * 3 // 10, shape=TRUTH.shape[1:])
    request = {"sensing": sensor, "pixel_range": (0, 1), "seed": 0}
    found = []
    for model in ("drunet", "dncnn", "ddpm", "trained", "tuned"):
        result = client.reconstruct(sensor.measure(TRUTH), model=model, **request)
        resolved = result.summary.resolved
        assert resolved.request.sampler.name == "annealed-langevin"
        assert resolved.model_hash == Registry([models]).manifest(model).hash
        for image in (result.images, result.sampler_mean):
            assert np.square(image - TRUTH).mean() < 0.02 * TRUTH.var(), model
        assert not any(np.allclose(result.images, other, atol=1e-3) for other in found), model
        found.append(result.images)
