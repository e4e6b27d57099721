"""The client's own distribution: service/ with its dependencies, and nothing of the worker or the server."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from genrecon.cli.main import app
from genrecon.schema.version import VERSION

ROOT = Path(__file__).parents[2]
ABSENT = "torch fastapi uvicorn redis rq orjson matplotlib safetensors huggingface_hub prometheus_client"
CLIENT_ALONE = f"""
import sys
sys.modules.update(dict.fromkeys({ABSENT.split()} + ["genrecon.priors", "genrecon.engine"]))
from genrecon.cli.main import app
app()
"""


def test_the_version_is_printed():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"genrecon {VERSION}\n"


def test_the_client_asks_for_the_same_releases_as_the_whole():
    whole, client = (
        set(tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"])
        for folder in (ROOT, ROOT / "service")
    )
    assert client < whole and not any(name.startswith(("torch", "fastapi")) for name in client)


@pytest.mark.slow
def test_the_commands_work_with_the_client_alone(server, tmp_path):
    def run(line, url):
        command = [sys.executable, "-c", CLIENT_ALONE, *line.split(), "--model=mnist-vae", "--matrix-seed=7"]
        env = os.environ | {"GENRECON_URL": url}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    (tmp_path / "x.png").write_bytes((ROOT / "examples/digit.png").read_bytes())
    for line in ("measure x.png -m 98 -o y.mat", "reconstruct y.mat --steps 5 --refine none -o x.npy"):
        ran = run(line, server.url)
        assert ran.returncode == 0, ran.stderr
    assert np.load(tmp_path / "x.npy").shape == (1, 1, 28, 28)
    local = run("reconstruct y.mat -o x.npy", "")
    assert local.returncode == 1 and "--url" in local.stderr and "Traceback" not in local.stderr
