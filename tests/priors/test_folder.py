import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save

from genrecon.priors.folder import load_model, read_manifest, write_model
from genrecon.priors.registry import BUNDLED, Registry
from genrecon.schema.base import InputError

FIXTURE = Path(__file__).parent / "fixtures" / "format-1"
MANIFEST = read_manifest(FIXTURE)
FILES = {name: (FIXTURE / name).read_bytes() for name in MANIFEST.files}


def test_a_folder_of_format_1_gives_the_images_that_it_gave_when_it_was_written():
    model = load_model(FIXTURE)
    image = model.generator(torch.tensor([[1.0, -1.0, 0.5]]))
    assert image.shape == (1, 1, 6, 8)
    assert image[0, 0, 2, :4].tolist() == pytest.approx([0.0023, 0.0581, 0.1161, 0.0], abs=1e-4)
    clean = model.denoiser(image, torch.tensor([0.5]))
    assert clean[0, 0, 2, :4].tolist() == pytest.approx([0.0517, 0.0876, 0.1194, 0.0630], abs=1e-4)


def test_a_folder_of_format_1_keeps_the_hash_that_its_results_name():
    assert load_model(FIXTURE).hash == Registry([FIXTURE]).manifest("format-1").hash == "8dd542af1d934f96"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3, "new": 1}, "format 3.*upgrade"),
        ({"format": None}, "format None"),
        ({"shape": [3, 6, 8]}, "layers make 1 × 8 × 8"),
        ({"shape": [1, 9, 8]}, "layers make 1 × 8 × 8"),
        ({"model_error": 0}, "model_error"),
        ({"latent": 4}, "size mismatch for main.0.weight"),
        ({"statistics": "absent.safetensors"}, "absent.safetensors"),
    ],
)
def test_a_wrong_manifest_is_refused_with_its_cause(tmp_path, change, message):
    shutil.copytree(FIXTURE, tmp_path / "m")
    (tmp_path / "m/manifest.json").write_text(json.dumps(MANIFEST.model_dump() | change))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "m")


def test_a_model_is_replaced_only_on_request_and_other_folders_never(tmp_path):
    other = MANIFEST.model_copy(update={"model_error": 0.5})
    write_model(tmp_path / "m", MANIFEST, FILES, replace=False)
    with pytest.raises(InputError, match="--replace"):
        write_model(tmp_path / "m", other, FILES, replace=False)
    assert read_manifest(tmp_path / "m") == MANIFEST
    write_model(tmp_path / "m", other, FILES, replace=True)
    assert read_manifest(tmp_path / "m") == other
    (tmp_path / "photos").mkdir()
    with pytest.raises(InputError, match="not a model"):
        write_model(tmp_path / "photos", MANIFEST, FILES, replace=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "photos"]


def test_a_write_that_fails_leaves_the_old_model_and_nothing_else(tmp_path):
    write_model(tmp_path / "m", MANIFEST, FILES, replace=False)
    before = load_model(tmp_path / "m").hash
    weights = load_file(FIXTURE / "generator.safetensors")
    weights["main.0.weight"] = weights["main.0.weight"] * torch.nan
    with pytest.raises(InputError, match=r"main\.0\.weight holds NaN"):
        write_model(tmp_path / "m", MANIFEST, FILES | {"generator.safetensors": save(weights)}, replace=True)
    assert load_model(tmp_path / "m").hash == before
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


@pytest.mark.parametrize("name", ["mnist-vae", "mnist-dcgan", "cifar10-vae", "cifar10-dcgan"])
def test_bundled_models_load_frozen_in_evaluation_mode(name):
    model = Registry().load(name)
    assert Registry().folder(name) == BUNDLED / name
    latents = torch.randn(2, model.manifest.latent)
    images = model.generator(latents)
    assert images.shape == (2, *model.manifest.shape) and not images.requires_grad
    assert torch.allclose(model.generator(latents[:1]), images[:1], atol=1e-4)
