"""What can be checked of the deployment without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import typer

from genrecon.cli.main import app

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands


def services(*files, **env):
    program = shutil.which("docker-compose") or pytest.skip("docker-compose is not installed")
    command = [program, *(f"--file={name}" for name in files), "config", "--format=json"]
    done = subprocess.run(
        command, cwd=ROOT, env={"PATH": os.environ["PATH"], **env}, capture_output=True, check=True
    )
    return json.loads(done.stdout)["services"]


def test_compose_publishes_only_the_api_and_only_on_loopback():
    found = services("docker-compose.yml")
    published = {name: [port["host_ip"] for port in each.get("ports", [])] for name, each in found.items()}
    assert published == {"api": ["127.0.0.1"], "redis": [], "worker": []}
    assert {each["restart"] for each in found.values()} == {"unless-stopped"}
    assert "--appendonly yes --appendfsync always" in " ".join(found["redis"]["command"])
    assert found["redis"]["volumes"][0]["type"] == "volume" and found["redis"]["user"] == "redis"
    assert found["worker"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    for name in ("api", "worker"):
        assert (ROOT / found[name]["build"]["dockerfile"]).is_file()
        known = " ".join(str(option.envvar) for option in COMMANDS[name].params)
        assert set(found[name]["environment"]) <= set(re.findall(r"\w+", known)) - {"GENRECON_ALLOW_OPEN"}


@pytest.mark.parametrize("folder", ["docker/models", "./docker/models", str(ROOT / "docker/models")])
def test_the_models_are_a_folder_however_it_is_written_and_caches_are_on_a_volume(folder):
    models, cache = services("docker-compose.yml", GENRECON_MODELS_DIR=folder)["worker"]["volumes"]
    assert (models["type"], models["source"], models["read_only"]) == (
        "bind",
        str(ROOT / "docker/models"),
        True,
    )
    caches = re.findall(r"\w+=(/\w+)/", (ROOT / "docker/worker.Dockerfile").read_text())
    assert cache["type"] == "volume" and caches == [cache["target"]] * 4


def test_the_override_asks_for_no_gpu():
    worker = services("docker-compose.yml", "docker-compose.cpu.yml")["worker"]
    assert "deploy" not in worker and worker["environment"]["GENRECON_DEVICE"] == "cpu"


@pytest.mark.parametrize("name", ["api", "worker"])
def test_an_image_copies_what_exists_and_runs_a_real_command_without_root(name):
    text = (ROOT / "docker" / f"{name}.Dockerfile").read_text()
    sent = (ROOT / ".dockerignore").read_text().split()
    for line in re.findall(r"^COPY (.*) \S+$", text, re.MULTILINE):
        assert all((ROOT / source).exists() and f"!{source}" in sent for source in line.split())
    assert re.findall(r"^USER (.*)", text, re.MULTILINE) == ["10001"] and "\nHEALTHCHECK" in text
    for listed in re.findall(r'CMD (\["genrecon".*\])', text):
        _, command, *arguments = json.loads(listed)
        assert command == name and COMMANDS[name].make_context(name, arguments).params["redis_url"]
