import json
import shutil
import weakref
from pathlib import Path

import pytest
from safetensors.torch import load

from genrecon.priors import registry as registry_module
from genrecon.priors.folder import read_manifest, write_model
from genrecon.priors.registry import Registry
from genrecon.schema.base import InputError

FIXTURE = Path(__file__).parent / "fixtures" / "format-1"
MANIFEST = read_manifest(FIXTURE)
FILES = {name: (FIXTURE / name).read_bytes() for name in MANIFEST.files}


def put(folder, **fields):
    write_model(folder, MANIFEST.model_copy(update={"name": folder.name} | fields), FILES, replace=True)


def own(registry):
    return {m.name for m in registry.manifests()} - {m.name for m in Registry().manifests()}


def test_refresh_follows_a_model_that_comes_changes_and_goes(tmp_path):
    folder = tmp_path / "not-yet" / "mine"
    registry = Registry([folder.parent])
    assert own(registry) == set()
    put(folder)
    registry.refresh()
    first = registry.load("mine")
    registry.refresh()
    assert registry.load("mine") is first
    put(folder, model_error=0.3)
    registry.refresh()
    second = registry.load("mine")
    assert (second.manifest.model_error, first.manifest.model_error) == (0.3, 0.05)
    assert second.hash != first.hash
    shutil.rmtree(folder)
    registry.refresh()
    with pytest.raises(InputError, match=r"no 'mine'.*mnist-vae"):
        registry.load("mine")


def test_a_model_replaced_between_refresh_and_load_is_listed_as_it_was_loaded(tmp_path):
    put(tmp_path / "mine")
    registry = Registry([tmp_path])
    put(tmp_path / "mine", model_error=0.3)
    model = registry.load("mine")
    assert model.manifest.model_error == 0.3 and model.manifest in registry.manifests()


def test_weights_are_read_when_asked_for_and_go_with_their_last_holder(tmp_path, monkeypatch):
    put(tmp_path / "mine")
    with monkeypatch.context() as patch:
        patch.setattr(registry_module, "load_model", lambda folder: pytest.fail(f"loaded {folder}"))
        registry = Registry([tmp_path])
        listed = registry.manifest("mine")
    model = registry.load("mine", listed.hash)
    stored = [tensor for content in FILES.values() for tensor in load(content).values()]
    assert model.manifest == listed
    assert model.nbytes == sum((t.float() if t.is_floating_point() else t).nbytes for t in stored)
    weights = weakref.ref(model.generator)
    del model
    assert weights() is None


def test_a_hash_gets_its_own_model_or_none(tmp_path):
    put(tmp_path / "mine")
    registry, lagging = Registry([tmp_path]), Registry([tmp_path])
    old = lagging.load("mine")
    put(tmp_path / "mine", model_error=0.3)
    with pytest.raises(InputError, match="mine was replaced"):
        registry.load("mine", old.hash)
    assert lagging.load("mine", registry.manifest("mine").hash).manifest.model_error == 0.3


def test_refresh_reads_nothing_while_nothing_changes(tmp_path, monkeypatch):
    put(tmp_path / "mine")
    registry = Registry([tmp_path])
    monkeypatch.setattr(registry_module, "read_manifest", lambda folder: pytest.fail(f"read {folder}"))
    registry.refresh()
    assert registry.folder("mine") == tmp_path / "mine"


def test_broken_folders_are_logged_once_and_skipped_until_mended(tmp_path, caplog):
    for name in ("good", "garbled", "newer", "incomplete", "hidden"):
        put(tmp_path / name)
    (tmp_path / "hidden").rename(tmp_path / ".hidden")
    (tmp_path / "garbled/manifest.json").write_bytes(b"\xff{")
    (tmp_path / "newer/manifest.json").write_text(json.dumps({"format": 3}))
    (tmp_path / "incomplete/generator.safetensors").unlink()
    (tmp_path / "notes.txt").write_text("not a folder")
    registry = Registry([tmp_path])
    registry.refresh()
    assert own(registry) == {"good"}
    assert len(caplog.records) == 3 and "generator.safetensors is missing" in caplog.text
    shutil.copy(FIXTURE / "generator.safetensors", tmp_path / "incomplete")
    registry.refresh()
    assert own(registry) == {"good", "incomplete"}


def test_damaged_weights_fail_their_own_model_only(tmp_path):
    put(tmp_path / "good")
    put(tmp_path / "cut")
    weights = tmp_path / "cut/generator.safetensors"
    weights.write_bytes(FILES[weights.name][:100])
    registry = Registry([tmp_path])
    for _ in range(2):
        with pytest.raises(InputError, match="cut cannot be loaded"):
            registry.load("cut")
    assert own(registry) == {"good"}
    weights.write_bytes(FILES[weights.name])
    registry.refresh()
    assert registry.load("cut").manifest.name == "cut"


def test_a_later_source_wins_a_name_but_a_backup_beside_a_model_does_not(tmp_path):
    for backup in ("a-copy", "mine.old"):
        put(tmp_path / "first" / backup, name="mine", model_error=0.1)
    put(tmp_path / "first/mine", model_error=0.2)
    put(tmp_path / "second/mine", model_error=0.3)
    assert Registry([tmp_path / "first"]).load("mine").manifest.model_error == 0.2
    assert Registry([tmp_path / "first", tmp_path / "second/mine"]).load("mine").manifest.model_error == 0.3
