"""Every solver and operator keeps its tensors on the engine's device. See `other_device`."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.optim import Adam

from genrecon.client import Sensor
from genrecon.engine import Engine
from genrecon.schema.effort import EFFORTS
from genrecon.schema.request import Request
from genrecon.schema.sampler import SPECS
from genrecon.supervisor.workload import KINDS, scene, sensor_of
from tests.engine.other_device import DEVICE, other_device
from tests.engine.test_adaptation import SHORT_BEST

SHORT = {"steps": 4, "chains": 2}


@pytest.fixture(scope="module")
def compare(models):
    """Runs a request on the other device, and checks it against the CPU."""
    plain = Engine(models, "cpu", dtype=torch.float32)
    with patch("genrecon.engine.engine.choose_device", lambda name: DEVICE), other_device():
        other = Engine(models, dtype=torch.float32)

    def run(sensor, **fields):
        y = sensor.measure(scene(sensor.shape), 0.01, seed=0)
        request = Request(shape=sensor.shape, sensing=sensor.spec, measurements=y, seed=0, **fields)
        with other_device():
            got = other.reconstruct(request, *sensor.uploads)
        assert got.summary.resolved.device == str(DEVICE)
        np.testing.assert_allclose(got.images, plain.reconstruct(request, *sensor.uploads).images, atol=0.02)

    yield run
    plain.close()
    other.close()


def sensor(kind, shape):
    return sensor_of(kind, shape, np.random.default_rng(0))


def test_the_other_device_computes_and_refuses_what_cuda_would():
    with other_device():
        there, here = torch.ones(3, device=DEVICE), torch.ones(3)
        assert (there * torch.tensor(2.0) + here.to(DEVICE)).cpu().tolist() == [3, 3, 3]
        for mistake in (
            lambda: there + here,
            lambda: here.add_(there.sum()),
            lambda: here[torch.zeros(1, dtype=torch.long, device=DEVICE)],
            lambda: torch.randn(3, device=DEVICE, generator=torch.Generator()),
            lambda: torch.randn(3, generator=torch.Generator(DEVICE)),
            there.numpy,
        ):
            with pytest.raises((RuntimeError, TypeError)):
                mistake()


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECS)
def test_each_sampler(compare, name):
    compare(sensor("gaussian", (1, 8, 8)), model="tiny", sampler={"name": name, **SHORT}, refine="none")


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_operator_under_a_denoiser(compare, kind):
    compare(sensor(kind, (1, 16, 16)), model="natural", effort="fast")


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_operator_under_a_generator(compare, kind):
    compare(sensor(kind, (1, 8, 8)), model="tiny", sampler=SHORT)


@pytest.mark.slow
@pytest.mark.parametrize("refine", ["residual", "vamp", "admm"])
def test_each_refinement(compare, refine):
    whole = Sensor({"kind": "gaussian", "seed": 0}, (1, 28, 28), 200)
    compare(whole, model="mnist-vae", sampler=SHORT, refine=refine, effort="fast")


@pytest.mark.slow
def test_a_generator_on_blocks(compare):
    compare(sensor("gaussian", (1, 16, 24)), model="tiny", sampler=SHORT)


@pytest.mark.slow
def test_coils_and_a_sparse_matrix(compare):
    rng, shape = np.random.default_rng(0), (1, 16, 16)
    coils = np.exp(1j * scene((2, 16, 16))) / np.sqrt(2)
    matrix = sparse.random_array((128, 256), density=0.1, rng=rng)
    for sensing in ({"kind": "fourier", "mask": np.ones(shape[1:], bool), "coils": coils}, matrix):
        compare(Sensor(sensing, shape), model="natural", effort="fast")


@pytest.mark.slow
def test_poisson_noise_and_an_unknown_gain(compare):
    fields = {"noise": "poisson", "gain": "auto", "offset": "auto", "pixel_range": (0, 1)}
    compare(sensor("mask", (3, 16, 16)), model="natural", effort="fast", **fields)


@pytest.mark.slow
def test_adapting_the_denoiser(compare, monkeypatch):
    monkeypatch.setitem(EFFORTS, "best", SHORT_BEST)
    monkeypatch.setattr(torch.optim, "Adam", lambda *given, **_: Adam(*given))  # It knows no such device.
    compare(sensor("mask", (1, 16, 16)), model="natural", effort="best", sampler={"steps": 1, "chains": 1})
