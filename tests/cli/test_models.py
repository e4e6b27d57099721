import json
import re
import shlex

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from typer.main import get_command
from typer.testing import CliRunner

from benchmarks.imported import documented_steps
from genrecon.cli import models as command
from genrecon.cli.main import app
from genrecon.client import Sensor
from genrecon.engine import Engine
from genrecon.priors.folder import read_manifest
from genrecon.priors.networks import paper_layers
from genrecon.priors.registry import BUNDLED, Registry
from genrecon.schema.request import Request
from genrecon.training import importing

GENERATOR = BUNDLED / "mnist-vae/generator.safetensors"


@pytest.fixture(autouse=True)
def models_dir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GENRECON_MODELS_DIR", str(tmp_path / "models"))
    monkeypatch.delenv("GENRECON_URL", raising=False)
    return tmp_path / "models"


def run(line, code=0, **options):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def test_import_list_and_replace(models_dir):
    line = f"models import '{GENERATOR}' --name digits --size 28 --description 'mine\x1b[2J'"
    first = run(line)
    assert "is assumed" in first.stderr and str(models_dir / "digits/samples.png") in first.stdout
    assert re.search(r"digits +1x28x28 +32 +mine \[2J\n", run("models").stdout)
    assert "--replace" in run(line, 2).stderr
    run(f"{line} --replace --model-error 0.1")
    listed = {model["name"]: model for model in json.loads(run("models list --json").stdout)}
    assert listed["digits"]["model_error"] == 0.1 and "mnist-vae" in listed


def test_an_option_before_the_subcommand_is_not_lost_in_silence(models_dir):
    assert "after `import`" in run(f"models --models-dir other import '{GENERATOR}' --size 28", 2).stderr
    assert not models_dir.exists()


def test_a_servers_models_are_listed_but_cannot_be_added_to(server, models_dir):
    run(f"models import '{BUNDLED / 'mnist-vae'}' --name local-only")
    listed = run(f"models --url {server.url}").stdout
    assert "mnist-vae" in listed and "local-only" not in listed
    run(f"models import '{BUNDLED / 'mnist-vae'}' --name remote --url {server.url}", 2)
    assert not (models_dir / "remote").exists()


def test_a_range_in_doubt_is_asked_for_on_a_terminal(monkeypatch):
    state = load_file(GENERATOR)
    torch.save(state | {"main.12.weight": state["main.12.weight"] / 50}, "faint.pth")
    assert "--output-range" in run("models import faint.pth --size 28", 2).stderr
    monkeypatch.setattr(command, "_on_terminal", lambda: True)
    assert "Added faint" in run("models import faint.pth --size 28", input="-1\n1\n").stdout


def test_train_makes_a_model_from_a_folder_of_pictures(tmp_path, models_dir):
    (tmp_path / "tiles").mkdir()
    for index, colour in enumerate(np.random.default_rng(0).integers(0, 256, (24, 3)).tolist()):
        Image.new("RGB", (20 + index, 30), tuple(colour)).save(tmp_path / f"tiles/{index}.png")
    small = "--latent 3 --width 2 --critic-width 2 --steps 10 --denoiser-width 2 --denoiser-steps 2"
    result = run(f"train tiles --name tiles --size 6x8 --device cpu {small}")
    assert "generator: 10/10 loss" in result.stderr and "denoiser: 2/2" in result.stderr
    model = Registry([models_dir]).load("tiles")
    assert model.manifest.shape == (3, 6, 8) and model.denoiser is not None and model.statistics
    card = (models_dir / "tiles/README.md").read_text(encoding="utf-8")
    assert "16 images of `tiles`" in card and "--steps 10" in card and str(tmp_path) not in card
    assert "--replace" in run("train absent --name tiles", 2).stderr
    assert "steps" in run("train tiles --name other --steps 0", 2).stderr


@pytest.mark.slow
def test_the_manuals_steps_import_generators_that_the_engine_can_invert(models_dir, monkeypatch):
    torch.manual_seed(0)
    linear = {"0": (64, 256), "2": (256, 256), "4": (256, 784)}
    gan = nn.ModuleDict({name: nn.Linear(*sizes) for name, sizes in linear.items()})
    linear = {"lin1": (10, 256), "lin2": (256, 256), "lin3": (256, 512)}
    decoder = nn.ModuleDict({name: nn.Linear(*sizes) for name, sizes in linear.items()})
    decoder.update({f"convT{k}": nn.ConvTranspose2d(32, 1 if k == 3 else 32, 4) for k in (1, 2, 3)})
    vae = nn.ModuleDict({"encoder": nn.Linear(2, 2), "decoder": decoder})
    for network, file in [(gan, "mlp-gan.ckpt"), (vae, "conv-vae.pt")]:
        state = {key: 3 * value for key, value in network.state_dict().items()}
        torch.save(state, file, _use_new_zipfile_serialization=False)
    np.save("digits.npy", np.random.default_rng(0).integers(0, 256, (2, 28, 28), dtype=np.uint8))
    # Random weights are far from any image; the engine is tried on the generator's own, so say they are near.
    monkeypatch.setattr(importing, "calibrate", lambda *_: (1e-3, {}))
    exec(documented_steps(), {"__name__": "manual"})

    registry = Registry([models_dir])
    assert registry.load("mlp-gan").manifest.shape == (1, 28, 28)
    truth = (registry.load("conv-vae").generator(torch.randn(20, 10)).numpy() + 1) / 2
    sensor = Sensor({"kind": "gaussian", "seed": 1}, (1, 32, 32), 200)
    fields = {"sampler": {"steps": 100}, "refine": "none", "seed": 0}
    request = Request(model="conv-vae", sensing=sensor.spec, measurements=sensor.measure(truth[0]), **fields)
    found = Engine(registry, device="cpu").reconstruct(request).images[0]
    assert np.square(found - truth[0]).mean() < np.square(truth.mean(0) - truth[0]).mean() / 4


@pytest.mark.parametrize("name", [manifest.name for manifest in Registry().manifests() if manifest.generator])
def test_each_bundled_cards_command_would_make_that_layout(name):
    card = (BUNDLED / name / "README.md").read_text(encoding="utf-8")
    words = re.search(r"genrecon train (.*?)```", card, re.DOTALL)[1].replace("\\\n", "").split()
    given = get_command(app).commands["train"].make_context("train", words).params
    manifest = read_manifest(BUNDLED / name)
    assert paper_layers(given["width"], manifest.shape) == manifest.generator.layers
    assert (given["latent"], given["denoiser_width"]) == (manifest.latent, manifest.denoiser.width)
