from functools import partial

import pytest
import torch

from genrecon.priors.folder import load_model
from genrecon.priors.registry import Registry
from genrecon.schema.base import InputError
from genrecon.training import loop
from genrecon.training.publish import Target
from genrecon.training.settings import Settings
from genrecon.training.tasks import Adversarial, Denoising, Variational
from genrecon.training.train import train

CPU = torch.device("cpu")
TINY = Settings(
    latent=3,
    width=4,
    critic_width=4,
    steps=20,
    batch=16,
    denoiser_width=2,
    denoiser_steps=20,
    denoiser_batch=4,
)


def ramps(count, shape=(1, 8, 8), seed=0):
    """Images with two degrees of freedom: a brightness and a slope."""
    level, slope = torch.rand(2, count, 1, 1, 1, generator=torch.Generator().manual_seed(seed)) - 0.5
    return (level + slope * torch.linspace(-1, 1, shape[2])).expand(count, *shape)


def fit(task, images, folder, steps):
    batches = partial(loop.whole_images, images, False)
    loop.fit("stage", task, batches, steps=steps, batch=16, seed=0, folder=folder, on_progress=print)


@pytest.mark.slow
def test_a_vae_learns_its_images_and_records_the_error_that_is_left(tmp_path):
    settings = TINY.model_copy(update={"steps": 400, "denoiser_steps": 0, "vae_noise": 0.3})
    images = ramps(120)
    model = load_model(train(images, Target("ramps", tmp_path), settings, device=CPU).folder)
    assert model.denoiser is None and model.manifest.model_error < images.var() / 5
    latents = torch.randn(500, 3, generator=torch.Generator().manual_seed(0))
    assert model.generator(latents).mean((1, 2, 3)).std() == pytest.approx(12**-0.5, rel=0.4)
    assert [path.name for path in tmp_path.iterdir()] == ["ramps"]


@pytest.mark.slow
def test_a_denoiser_learns_to_beat_shrinking_each_pixel(tmp_path):
    torch.manual_seed(0)
    task = Denoising(TINY.model_copy(update={"denoiser_width": 4}), (1, 8, 8), CPU)
    fit(task, ramps(200), tmp_path, 100)
    clean = ramps(100, seed=1)
    error = task.denoiser(clean + 0.5 * torch.randn(clean.shape), torch.full((100,), 0.5)) - clean
    assert error.square().mean() < 0.5 / (1 / clean.var() + 1 / 0.25)


@pytest.mark.slow
@pytest.mark.parametrize("level", [-0.6, 0.6])
def test_a_gan_finds_the_brightness_of_its_images(tmp_path, level):
    torch.manual_seed(0)
    task = Adversarial(TINY.model_copy(update={"steps": 60}), (1, 8, 8), CPU)
    for optimiser in task.optimisers:
        optimiser.param_groups[0]["peak"] *= 50  # the real rates are for thousands of steps
    fit(task, ramps(64) / 4 + level, tmp_path, 60)
    assert task.result().eval()(torch.randn(200, 3)).mean().item() == pytest.approx(level, abs=0.25)


@pytest.mark.parametrize("shape", [(3, 64, 64), (1, 5, 7), (3, 28, 45), (1, 4, 4)])
@pytest.mark.parametrize("kind", [Variational, Adversarial, Denoising])
def test_any_shape_can_be_trained(kind, shape):
    assert kind(TINY, shape, CPU).step(ramps(2, shape), torch.Generator()).isfinite()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "stage"), [("vae", "denoiser"), ("dcgan", "generator")])
def test_a_resumed_run_gives_the_model_of_an_unbroken_one(tmp_path, monkeypatch, kind, stage):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    settings, images = TINY.model_copy(update={"kind": kind, "flip": True}), ramps(30, (3, 6, 8))
    whole = train(images, Target("mine", tmp_path / "whole"), settings, device=CPU)
    target = Target("mine", tmp_path / "broken")

    def interrupt(name, done, *_):
        if (name, done) == (stage, 10):
            with pytest.raises(InputError, match="another process"):
                train(images, target, settings, device=CPU)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(images, target, settings, device=CPU, on_progress=interrupt)
    assert Registry([target.models_dir]).manifests() == Registry().manifests()
    with pytest.raises(InputError, match=r"had latent 3;.*--restart"):
        train(images, target, settings.model_copy(update={"latent": 4}), device=CPU)
    with pytest.raises(InputError, match="had images"):
        train(-images, target, settings, device=CPU)
    seen = []
    resumed = train(images, target, settings, device=CPU, on_progress=lambda *report: seen.append(report[:2]))
    assert next(done for name, done in seen if name == stage) == 10
    assert load_model(resumed.folder).hash == load_model(whole.folder).hash


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["vae", "dcgan"])
def test_training_on_cuda_gives_a_model_for_the_cpu(tmp_path, kind):
    settings = TINY.model_copy(update={"kind": kind})
    added = train(ramps(30), Target("mine", tmp_path), settings, device=torch.device("cuda"))
    assert load_model(added.folder).generator(torch.zeros(1, 3)).isfinite().all()


def test_data_that_cannot_be_learned_is_refused_at_once(tmp_path):
    for images, message in [(ramps(5), "5 images"), (torch.zeros(30, 1, 8, 8), "the same")]:
        with pytest.raises(InputError, match=message):
            train(images, Target("mine", tmp_path), TINY, device=CPU)
    with pytest.raises(InputError, match="steps: Input should be greater than 0"):
        Settings.choose(gpu=False, channels=1, steps=0)
