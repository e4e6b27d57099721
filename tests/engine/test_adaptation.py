"""A copy of the denoiser is adapted to each image at `effort: best`, and by default under real MRI."""

import numpy as np
import pytest
import torch

from genrecon.engine import Engine, imaging
from genrecon.priors.adaptation import Adaptation
from genrecon.priors.networks import Denoiser
from genrecon.schema.effort import EFFORTS
from genrecon.solvers.steps import run
from tests.engine.test_any_size import CASES, photograph, solved
from tests.parts import CPU

SHORT_BEST = EFFORTS["best"]._replace(cycles=2, runs=2, adapting=3)


def learned(network, images, passes):
    adaptation = Adaptation(network, CPU, torch.float32, seed=0)
    return run(adaptation.learn(images, torch.tensor([0.3]), passes))


@pytest.mark.slow
def test_it_learns_a_texture_that_the_model_does_not_know(engine):
    random, prior = torch.Generator().manual_seed(0), engine.warm("natural")
    texture = (0.3 * torch.randn(1, 1, 4, 4, generator=random)).tile(8, 8)
    noisy, sigma = texture + 0.3 * torch.randn(texture.shape, generator=random), torch.tensor([0.3])
    before, after = (
        (each(noisy, sigma) - texture).square().mean()
        for each in (prior.denoiser, learned(prior.model.denoiser, texture, 80))
    )
    assert after < before / 2


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1, 9, 30), (2, 1, 16, 16), (1, 3, 20, 11)])
def test_any_image_suits_any_network(channels, shape):
    images = torch.zeros(shape)
    clean = learned(Denoiser(4, channels), images, 2)(images, torch.full(shape[:1], 0.1))
    assert clean.shape == shape and clean.isfinite().all()


@pytest.mark.slow
def test_one_jobs_adaptation_reaches_no_other_job(models, monkeypatch):
    monkeypatch.setitem(EFFORTS, "best", SHORT_BEST)
    engine, case = Engine(models, "cpu"), (photograph(1, 32, 32), {"kind": "mask", "seed": 0}, 400)
    first, second = (
        [solved(engine, *case, effort=effort, sampler={"steps": 1}).images for effort in ("fast", "best")]
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.slow
def test_by_default_real_mri_alone_is_adapted_to_and_its_progress_ends_near_one(models, monkeypatch):
    monkeypatch.setattr(imaging, "LEAST_ADAPTED", 64**2)
    monkeypatch.setattr(imaging, "MRI_ADAPTING", 2)
    engine, learn, lessons, shown = Engine(models, "cpu"), Adaptation.learn, [], []
    monkeypatch.setattr(Adaptation, "learn", lambda *given: lessons.append(1) or learn(*given))
    end = Engine._end
    monkeypatch.setattr(
        Engine, "_end", lambda *given: shown.append(given[1].done / given[1].work) or end(*given)
    )
    solved(engine, *CASES["blocks"], effort="normal", noise_std=0)
    solved(engine, *CASES["fourier"], effort="normal", noise_std=0)
    assert not lessons
    solved(engine, *CASES["fourier"], said={"image": "real"}, effort="normal", noise_std=0)
    assert len(lessons) == 2 and shown == pytest.approx([1, 1, 1], abs=0.05)
