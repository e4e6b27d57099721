"""Writes the newest data folder beside this file: `python -m tests.cli.stored.release`.

Each folder stands for what users hold. Add one for a new format; never write a released one again.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import httpx
import numpy as np

from genrecon.cli.local import is_ready
from genrecon.cli.server_options import CENTURY
from genrecon.schema.arrays import write_npy
from genrecon.supervisor.listener import listen
from genrecon.supervisor.stack import Stack
from tests.service_parts import WAIT, body, until

ARCHIVES = {version: Path(__file__).with_name(f"format-{version}.tar.gz") for version in (1, 2)}
EXPECTED = {version: Path(__file__).with_name(f"format-{version}.json") for version in ARCHIVES}
KEY = "a-key-for-this-fixture"
HEADERS = {"Authorization": f"Bearer {KEY}"}
REQUEST = body(5, "mnist-vae", seed=0)


def write(folder):
    with Stack() as stack:
        stack.add_redis(folder)
        worker = stack.add_worker(["--threads=1", f"--models-dir={folder}"])
        forever = [f"--{name}={CENTURY}" for name in ("result-ttl", "matrix-ttl", "job-deadline")]
        stack.add_api(stack.enter_context(listen("127.0.0.1", 0, False)), forever, [KEY])
        until(lambda: is_ready(stack.url))
        http = stack.enter_context(
            httpx.Client(base_url=stack.url, headers=HEADERS, timeout=60, trust_env=False)
        )
        done = http.post("/reconstruct", json=REQUEST, headers=WAIT | {"Idempotency-Key": "kept"}).json()[
            "id"
        ]
        worker.stop()
        matrix = http.post("/matrices", content=write_npy(np.eye(3, 784, 400, dtype=np.int8))).json()["id"]
        waiting = body(5, "mnist-vae", sensing={"kind": "matrix", "id": matrix})
        canceled, queued = (http.post("/reconstruct", json=waiting).json()["id"] for _ in range(2))
        http.delete(f"/jobs/{canceled}")
        total = np.sum(http.get(f"/jobs/{done}/result").json()["images"])
        return {"succeeded": done, "sum_of_pixels": total, "canceled": canceled, "queued": queued}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        EXPECTED[max(ARCHIVES)].write_text(json.dumps(write(Path(name)), indent=2) + "\n")
        with tarfile.open(ARCHIVES[max(ARCHIVES)], "w:gz") as archive:
            archive.add(Path(name) / "appendonlydir", "appendonlydir")
