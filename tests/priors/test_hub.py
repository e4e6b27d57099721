"""The real huggingface_hub library, against a small hub on the loopback interface."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from genrecon.priors.folder import load_model

FIXTURE = Path(__file__).parent / "fixtures" / "format-1"
FILES = {path.name: path.read_bytes() for path in FIXTURE.iterdir()}
COMMIT = "1" * 40


def edited(**fields):
    return FILES | {"manifest.json": json.dumps(json.loads(FILES["manifest.json"]) | fields).encode()}


def pipeline(**others):
    index = {"unet": ["diffusers", "UNet2DModel"], "scheduler": ["diffusers", "DDPMScheduler"], **others}
    weights = {f"unet/diffusion_pytorch_model.{kind}": kind.encode() for kind in ("safetensors", "bin")}
    return weights | {"model_index.json": json.dumps(index).encode(), "unet/config.json": b"{}"}


REPOSITORIES = {
    "lab/ddpm": pipeline(),
    "lab/latent": pipeline(vae=["diffusers", "AutoencoderKL"]),
    "lab/good": FILES | {"optimiser.ckpt": b"large and of no use"},
    "lab/archive": edited(generator={"kind": "exported"}) | {"generator.pt2": b"could run code"},
    "lab/outside": edited(statistics=str(FIXTURE / "generator.safetensors")),
    "lab/bare": {"model.safetensors": FILES["generator.safetensors"]},
}

# The library reads its address when it is imported, so it gets a process of its own.
SCRIPT = """
import json, pathlib, sys
from genrecon.priors.hub import find_pipeline
from genrecon.priors.registry import Registry
from genrecon.schema.base import InputError
from genrecon.training.publish import copy_model

def attempt(source):
    try:
        registry = Registry([source])
        registry.refresh()
        return registry.load("format-1").hash
    except InputError as error:
        return str(error)

names = ("good", "good@v1", "archive", "outside", "bare", "absent", "ddpm")
found = {name: attempt(f"hf:lab/{name}") for name in names}
found["pipeline"] = sorted(path.name for path in find_pipeline("hf:lab/ddpm").glob("unet/*"))
try:
    find_pipeline("hf:lab/latent")
except InputError as error:
    found["latent"] = str(error)
copy_model("hf:lab/good", "copied", pathlib.Path(sys.argv[1]))
attempt("hf:lab/switch-off")
print(json.dumps(found | {"cached": attempt("hf:lab/good")}))
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.asked.append(path)
        if any("switch-off" in asked for asked in self.server.asked):
            return self.answer(403, b"")
        match = re.fullmatch(r"(?:/api/models)?/(lab/[\w-]+)(?:/(\w+)/[^/]+/?(.*))?", path)
        if match is None or match[1] not in REPOSITORIES:
            return self.answer(404, b"", **{"X-Error-Code": "RepoNotFound"})
        files = REPOSITORIES[match[1]]
        ids = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if match[2] == "resolve":
            return self.answer(200, files[match[3]], ETag=f'"{ids[match[3]]}"', **{"X-Repo-Commit": COMMIT})
        tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": ids[name]} for name in files]
        info = {"id": match[1], "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        return self.answer(200, json.dumps(tree if match[2] == "tree" else info).encode())

    do_HEAD = do_GET

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("hub")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(home / "cache")}
        env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT, home / "models"],
            env=env,
            capture_output=True,
            text=True,
            timeout=200,
        )
        server.shutdown()
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), server.asked, home / "models"


def test_a_repository_is_a_model_and_the_cache_serves_when_the_hub_does_not(run):
    found, asked, _ = run
    assert found["good"] == found["good@v1"] == found["cached"] == load_model(FIXTURE).hash
    assert "/api/models/lab/good/revision/v1" in asked
    assert not any(path.endswith((".ckpt", ".pt2")) for path in asked)


def test_a_pipelines_weights_are_fetched_only_if_they_can_serve(run):
    found, asked, _ = run
    assert found["pipeline"] == ["config.json", "diffusion_pytorch_model.safetensors"]
    assert not any("lab/latent" in path and "unet" in path for path in asked)


def test_a_repository_can_be_installed(run):
    assert load_model(run[2] / "copied").manifest.name == "copied"
    assert not any(path.is_symlink() for path in run[2].glob("copied/*"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("archive", "can run code"),
        ("outside", "not a safetensors file of that repository"),
        ("bare", "has no manifest.json"),
        ("ddpm", "run `genrecon models import hf:lab/ddpm`"),
        ("latent", "only a pipeline in pixel space"),
        ("absent", "cannot fetch hf:lab/absent"),
    ],
)
def test_what_is_not_a_plain_model_is_refused(run, name, message):
    assert message in run[0][name]
