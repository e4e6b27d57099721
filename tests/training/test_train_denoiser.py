import shlex

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from genrecon.cli.main import app
from genrecon.engine import Engine
from genrecon.priors.denoiser import load_denoiser
from genrecon.priors.networks import Denoiser
from genrecon.priors.registry import Registry
from genrecon.schema.base import InputError
from genrecon.training import correcting, crops, loop
from genrecon.training.denoisers.train import train_denoiser
from genrecon.training.images import load_pictures
from genrecon.training.instruments import instrument
from genrecon.training.publish import Target
from genrecon.training.settings import DenoiserSettings
from genrecon.training.tasks import PatchDenoising
from tests.parts import psnr, request_for

CPU = torch.device("cpu")
TINY = "--kind denoiser --width 4 --multipliers 1,2 --crop 16 --device cpu"


@pytest.fixture(autouse=True)
def models_dir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GENRECON_MODELS_DIR", str(tmp_path / "models"))
    monkeypatch.setattr(crops, "DRAWINGS", 3)
    return tmp_path / "models"


def run(line, code=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def stripes(count, seed=0):
    """Grey images whose rows are each of one random level."""
    return np.random.default_rng(seed).integers(0, 256, (count, 1, 40, 1), dtype=np.uint8).repeat(48, 3)


def test_the_command_follows_the_recipe_on_the_pictures_in_the_order_of_their_names(tmp_path, models_dir):
    random = np.random.default_rng(0)
    pictures = {
        name: random.integers(0, 256, (40 + k, 300, 3), dtype=np.uint8) for k, name in enumerate("912")
    }
    (tmp_path / "photos").mkdir()
    for name, picture in pictures.items():
        Image.fromarray(picture).save(tmp_path / f"photos/{name}.png")
    assert "a colour denoiser for images of any size" in run(f"train photos --name mine {TINY} --steps 3")

    ordered = [torch.from_numpy(pictures[name]).permute(2, 0, 1).contiguous() for name in "129"]
    batches = crops.Crops(ordered, 16, drawn=0.2, augment=True, seed=0, device=CPU)
    torch.manual_seed(0)
    task = PatchDenoising(Denoiser(4, 3, (1, 2)), 1.25e-3, CPU)
    loop.fit("denoiser", task, batches, steps=3, batch=12, seed=0, folder=tmp_path, on_progress=print)
    model = Registry([models_dir]).load("mine")
    assert model.generator is None and model.manifest.shape is None
    torch.testing.assert_close(model.denoiser.state_dict(), task.denoiser.state_dict(), rtol=0, atol=0)

    card = (models_dir / "mine/README.md").read_text(encoding="utf-8")
    run(f"train photos --name mine --replace --device cpu {card.split('```')[1]}")
    assert Registry([models_dir]).manifest("mine").hash == model.hash and str(tmp_path) not in card


@pytest.mark.slow
def test_fine_tuning_learns_a_narrow_kind_of_image_and_leaves_its_base_alone(models_dir):
    np.save("stripes.npy", stripes(8))
    assert DenoiserSettings.choose(fine_tuning=True).augment
    short = "--crop 16 --steps 30 --rate 1e-3 --no-augment --device cpu"
    run(f"train stripes.npy --name stripes --from cifar10-vae {short}")
    registry, clean = Registry([models_dir]), torch.tensor(stripes(4, seed=1)) / 127.5 - 1
    noisy = clean + 0.3 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    before, after = (
        (load_denoiser(registry.load(name), CPU)(noisy, torch.full((4,), 0.3)) - clean).square().mean()
        for name in ("cifar10-vae", "stripes")
    )
    assert after < 0.7 * before < 0.3**2
    assert registry.manifest("cifar10-vae").hash in (models_dir / "stripes/README.md").read_text("utf-8")


def test_a_resumed_run_gives_the_denoiser_of_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    pictures, settings = (
        load_pictures(stripes(2)),
        DenoiserSettings(width=2, multipliers=(1, 2), crop=8, steps=12),
    )
    whole = train_denoiser(pictures, Target("mine", tmp_path / "whole"), settings, device=CPU)
    target = Target("mine", tmp_path / "broken")

    def interrupt(stage, done, *_):
        if done == 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_denoiser(pictures, target, settings, device=CPU, on_progress=interrupt)
    with pytest.raises(InputError, match="had images"):
        train_denoiser(pictures[::-1], target, settings, device=CPU)
    seen = []
    resumed = train_denoiser(pictures, target, settings, device=CPU, on_progress=lambda *r: seen.append(r[1]))
    assert seen[0] == 10 and resumed.manifest.hash == whole.manifest.hash


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--kind denoiser", "--crop 40"),
        ("--kind denoiser --latent 3 --flip", "no use for --latent, --flip"),
        ("--kind denoiser --size 32", "leave out --size"),
        ("--kind denoiser --multipliers 1,x", "multipliers"),
        ("--crop 16", "no use for --crop"),
        ("--from mnist-vae --kind dcgan", "leave out --kind"),
        ("--from mnist-vae --width 8", "fixes the layout"),
        ("--from mnist-vae --colour --crop 16", "--grey"),
        ("--kind denoiser --crop 16 --corrector-steps 5", "--corrector-steps 0"),
        ("--kind denoiser --steps 0", "--from"),
        ("--from absent", "no 'absent'"),
    ],
)
def test_options_that_would_do_nothing_or_cannot_work_are_refused(options, message):
    np.save("stripes.npy", stripes(2))
    assert message in " ".join(run(f"train stripes.npy --name mine {options}", 2).replace("│", "").split())


@pytest.mark.slow
def test_a_corrector_learns_the_solvers_errors_and_serves_requests(models_dir, monkeypatch):
    monkeypatch.setattr(correcting, "INSTRUMENTS", 6)
    monkeypatch.setattr(correcting, "FIRST_SOLVED", 2)
    np.save("stripes.npy", stripes(4).repeat(2, 2).repeat(2, 3))
    options = "--kind denoiser --width 4 --multipliers 1,2 --batch 3 --drawn 0 --device cpu"
    run(f"train stripes.npy --name first {options} --steps 12")
    run("train stripes.npy --name second --from first --steps 0 --corrector-steps 4 --batch 3 --device cpu")
    first, second = map(Registry([models_dir]).load, ("first", "second"))
    torch.testing.assert_close(first.denoiser.state_dict(), second.denoiser.state_dict(), rtol=0, atol=0)
    assert 0 < first.corrector.leave.weight.abs().sum() != second.corrector.leave.weight.abs().sum()

    engine = Engine(Registry([models_dir]), "cpu")
    for channels in (1, 3):  # A grey corrector leaves colour images to the draws.
        truth = stripes(1).repeat(channels, 1) / 255
        request = request_for(
            "second", truth, 1500 * channels, {"kind": "mask", "seed": 0}, shape=truth.shape[1:]
        )
        result = engine.reconstruct(request.model_copy(update={"effort": "fast"}))
        assert psnr(result.images, truth) > 14 and result.std.shape == truth.shape


@pytest.mark.parametrize("seed", range(12))
def test_every_training_instrument_has_a_true_adjoint(seed):
    random = np.random.default_rng(seed)
    operator = instrument(random, (1 + 2 * (seed % 2), 64, 64)).operator
    x, y = random.normal(size=(1, np.prod(operator.shape))), random.normal(size=(1, operator.m))
    assert np.vdot(operator.forward(x), y) == pytest.approx(np.vdot(x, operator.adjoint(y)))
