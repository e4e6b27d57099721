"""`genrecon serve` as an operator meets it."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import httpx
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from genrecon.cli.local import local_server
from genrecon.cli.main import app
from genrecon.priors.registry import BUNDLED
from genrecon.schema.base import InputError
from genrecon.supervisor.listener import listen, read_keys
from genrecon.supervisor.processes import GENRECON
from tests.cli.stored import release
from tests.service_parts import NPZ, WAIT, body, refused, rig, until

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def children(server):
    """The process ids, by the name of the part."""
    pid = server.child.process.pid
    pids = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    commands = {int(child): Path(f"/proc/{child}/cmdline").read_text().split("\0") for child in pids}
    return {words[4] if "genrecon.cli" in words else "redis": child for child, words in commands.items()}


def gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.fixture(scope="module")
def reopened(tmp_path_factory):
    """A server on the data folder that the first release wrote, at a path too long for a socket."""
    folder = tmp_path_factory.mktemp("serve")
    data = folder / ("long name " * 10).strip()
    with tarfile.open(release.ARCHIVES[1]) as archive:
        archive.extractall(data, filter="data")
    env = {"GENRECON_API_KEY": release.KEY, "GENRECON_MAX_STEPS": "777"}
    with (
        local_server(
            data, "--threads=1", "--lease=2", f"--models-dir={folder / 'models'}", env=env
        ) as server,
        httpx.Client(base_url=server.url, headers=release.HEADERS, timeout=90, trust_env=False) as http,
    ):
        yield server, http, folder / "models"


def test_the_first_releases_data_folder_opens(reopened):
    _, http, _ = reopened
    expected = json.loads(release.EXPECTED[1].read_text())
    result = http.get(f"/jobs/{expected['succeeded']}/result").json()
    assert np.sum(result["images"]) == pytest.approx(expected["sum_of_pixels"])
    assert np.shape(http.get(f"/jobs/{expected['succeeded']}/chains").json()["latents"]) == (1, 1, 2, 32)
    repeat = http.post("/reconstruct", json=release.REQUEST, headers={"Idempotency-Key": "kept"})
    assert repeat.json()["id"] == expected["succeeded"]
    assert http.get(f"/jobs/{expected['canceled']}").json()["status"] == "canceled"
    assert http.get(f"/jobs/{expected['queued']}", headers=WAIT).json()["status"] == "succeeded"


def test_a_data_folder_of_format_2_opens(tmp_path):
    with tarfile.open(release.ARCHIVES[2]) as archive:
        archive.extractall(tmp_path / "data", filter="data")
    expected = json.loads(release.EXPECTED[2].read_text())
    with rig(tmp_path, keys=[release.KEY]) as parts:
        assert all(parts.job(expected[status])["status"] == status for status in ("canceled", "queued"))
        stored = parts.http.get(f"/jobs/{expected['succeeded']}/result", headers=NPZ).content
        assert np.load(io.BytesIO(stored))["images"].sum() == pytest.approx(expected["sum_of_pixels"], 1e-5)
        assert [matrix["shape"] for matrix in parts.http.get("/matrices").json()] == [[3, 784]]


def test_variables_reach_the_parts(reopened):
    _, http, _ = reopened
    refused(http.post("/reconstruct", json=body(778, "mnist-vae")), 422, "777 (max_steps)")
    refused(http.get("/models", headers={"Authorization": "Bearer other"}), 401)


@pytest.mark.slow
def test_a_new_or_changed_model_needs_no_restart(reopened):
    _, http, models = reopened
    manifest = json.loads((BUNDLED / "mnist-vae/manifest.json").read_text())
    (models / "mine").mkdir(parents=True)
    shutil.copy(BUNDLED / "mnist-vae/generator.safetensors", models / "mine")
    hashes = set()
    for description in ("first", "second"):
        changes = {"name": "mine", "description": description, "denoiser": None, "statistics": None}
        (models / "mine/manifest.json").write_text(json.dumps(manifest | changes))
        until(lambda: f'"description":"{description}"' in http.get("/models").text)  # noqa: B023
        path = http.post("/reconstruct", json=body(5, "mine")).headers["location"]
        hashes.add(http.get(f"{path}/result", headers=WAIT).json()["resolved"]["model_hash"])
    assert len(hashes) == 2


@linux
def test_a_job_runs_on_the_model_that_it_was_accepted_for_or_fails(reopened):
    server, http, models = reopened
    shutil.copytree(BUNDLED / "mnist-vae", models / "swapped")
    manifest = json.loads((BUNDLED / "mnist-vae/manifest.json").read_text())
    changes = {"name": "swapped", "denoiser": None, "statistics": None}
    (models / "swapped/manifest.json").write_text(json.dumps(manifest | changes))
    until(lambda: "swapped" in http.get("/models").text)
    worker, weights = children(server)["worker"], models / "swapped/generator.safetensors"
    os.kill(worker, signal.SIGSTOP)
    path = http.post("/reconstruct", json=body(5, "swapped")).headers["location"]
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    os.kill(worker, signal.SIGCONT)
    job = http.get(path, headers=WAIT).json()
    assert job["error_code"] == "invalid" and "replaced" in job["error"]


@pytest.mark.slow
def test_a_folder_serves_one_server_at_a_time(reopened):
    answer = subprocess.run(
        [*GENRECON, "serve", "--port=0", f"--data-dir={reopened[0].data_dir}"],
        capture_output=True,
        timeout=60,
    )
    assert answer.returncode == 2 and b"another genrecon" in answer.stderr


@pytest.mark.slow
@linux
def test_killed_parts_come_back_and_none_outlives_a_killed_serve(reopened):
    server, http, _ = reopened
    path = http.post("/reconstruct", json=body(100, "mnist-vae")).headers["location"]
    first = children(server)
    assert set(first) == {"redis", "worker", "api"}
    assert not any(release.KEY in Path(f"/proc/{pid}/cmdline").read_text() for pid in first.values())
    for pid in first.values():
        os.kill(pid, signal.SIGKILL)
    until(lambda: all(map(gone, first.values())))
    with httpx.Client(
        base_url=server.url, headers=release.HEADERS | WAIT, timeout=90, trust_env=False
    ) as fresh:
        until(lambda: fresh.get(path).json()["status"] == "succeeded")
    second = children(server)
    assert len(second) == 3
    server.child.kill()
    until(lambda: all(map(gone, second.values())))


@pytest.mark.slow
def test_told_to_use_a_device_that_is_not_there_it_stops_and_leaves_nothing(tmp_path):
    command = [*GENRECON, "serve", "--port=0", f"--data-dir={tmp_path}", "--device=cuda"]
    # The pipes close only when every child has gone too.
    answer = subprocess.run(
        command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, timeout=120
    )
    assert answer.returncode == 2 and b"CUDA" in answer.stderr and b"Traceback" not in answer.stderr


@pytest.mark.parametrize("command", ["serve", "api"])
@pytest.mark.parametrize("keys", [[], ["--api-key", " , "]])
def test_listening_beyond_loopback_needs_a_key(command, keys):
    answer = CliRunner().invoke(app, [command, "--host=0.0.0.0", "--port=0", *keys])
    assert answer.exit_code == 2 and "--allow-open" in answer.stderr


def test_other_bad_settings_are_explained():
    with listen("127.0.0.1", 0, False) as taken, pytest.raises(InputError, match="--port"):
        listen("127.0.0.1", taken.getsockname()[1], False)
    assert read_keys(["a,b", " c "]) == ["a", "b", "c"]
    for command in ("serve", "api", "worker"):
        answer = CliRunner().invoke(app, [command, "--redis-url=user:hunter2@somewhere"])
        assert answer.exit_code == 2 and "--redis-url" in answer.stderr and "hunter2" not in answer.stderr


@pytest.mark.parametrize("command", ["serve", "api", "worker"])
def test_every_option_is_a_variable_and_is_documented(command):
    manual = "".join(
        (Path(__file__).parents[2] / "docs" / name).read_text() for name in ("api.md", "deployment.md")
    )
    for option in typer.main.get_command(app).commands[command].params:
        if not option.hidden:
            assert f"GENRECON_{option.opts[0][2:].upper().replace('-', '_')}" in option.envvar
            assert f"`{option.opts[0]}`" in manual or f"`{option.name}`" in manual
