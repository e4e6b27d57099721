"""The real runner on an engine that only keeps time, for faults that no CPU can be made to have.

A job takes a millisecond a step, and its result is its seed. A few seeds name a fault.
The model `echo` gives a whole result, whose image is the start of y.
"""

import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from genrecon.jobs import logs
from genrecon.operators import array_id
from genrecon.runner.loop import Runner
from genrecon.schema.manifest import Manifest
from genrecon.schema.result import Notice, Resolved, Result, Summary

KILLS_THE_WORKER, HANGS_AT_FIRST, FATAL_AT_FIRST, FILLS_THE_MEMORY, EXCEEDS_THE_MEMORY = range(9001, 9006)


def manifest(name="toy"):
    generator = {"kind": "exported"}
    return Manifest(name=name, shape=(1, 28, 28), latent=4, generator=generator, model_error=0.01)


def echo(request, arrays):
    y = request.measurements[0, : np.prod(request.shape)].reshape(1, *request.shape)
    images = np.float32(abs(y))
    resolved = Resolved(
        request=request.recipe,
        step_size=[],
        noise_std=[],
        refinement=[],
        model_hash="",
        operator_fingerprint=" ".join(map(array_id, arrays)),
        device="script",
        precision="",
    )
    warnings = [Notice(code="echo", message="Nothing was recovered.")]
    return Result(
        images=images,
        std=images,
        sampler_mean=np.asfortranarray(images),
        final_losses=np.zeros((1, 1)),
        losses=np.zeros((1, 1, 1)),
        decoded=np.uint8(images[None]),
        summary=Summary(chain_status=[], diagnostics=[], warnings=warnings, resolved=resolved),
        draws=images[None, None],
        phase=np.float32(np.angle(y)) if np.iscomplexobj(y) else None,
    )


class ScriptedEngine:
    device, rows, fill, chain_steps, memory = "script", 4, 1.0, 0, 10**9

    def __init__(self):
        self.jobs, self.pulse = {}, time.monotonic()

    @property
    def busy(self):
        return bool(self.jobs)

    def submit(self, key, request, *arrays, owner=""):
        self.jobs[key] = request, time.monotonic(), arrays

    def cancel(self, key):
        self.jobs.pop(key, None)

    def advance(self):
        self.pulse = time.monotonic()
        time.sleep(0.01)
        for key, (request, *_) in self.jobs.items():
            first = key.endswith(":1")
            if request.seed == KILLS_THE_WORKER:
                os.kill(os.getpid(), signal.SIGKILL)
            if request.seed == HANGS_AT_FIRST and first:
                time.sleep(600)
            if request.seed == FATAL_AT_FIRST and first:
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
        ended = [key for key, progress in self.progress().items() if progress.fraction >= 1]
        return [self._outcome(key, *self.jobs.pop(key)) for key in ended]

    def _outcome(self, key, request, start, arrays):
        if request.model == "echo":
            return SimpleNamespace(key=key, error=None, result=echo(request, arrays))
        data, summary = (
            b"%d" % request.seed,
            SimpleNamespace(warnings=[], resolved=SimpleNamespace(model_hash="")),
        )
        result = SimpleNamespace(
            to_npz=lambda: data, write_npz=lambda file: file.write(data), summary=summary
        )
        return SimpleNamespace(key=key, error=None, result=result)

    def progress(self):
        return {
            key: SimpleNamespace(fraction=(time.monotonic() - start) * 1000 / request.sampler.steps, loss=1.5)
            for key, (request, start, _) in self.jobs.items()
        }

    def bytes_for(self, request):
        return {FILLS_THE_MEMORY: 0.6, EXCEEDS_THE_MEMORY: 1.1}.get(request.seed, 0) * self.memory


def main(lease, grace, hang_timeout, gate):
    def start():
        while gate and not Path(gate).exists():
            time.sleep(0.02)
        models = [
            manifest("toy"),
            manifest("other"),
            Manifest(name="echo", denoiser={"width": 1, "channels": 3}),
        ]
        return SimpleNamespace(refresh=lambda: None, manifests=lambda: models), ScriptedEngine()

    logs.configure("worker", "info")
    Runner(os.environ["GENRECON_REDIS_URL"], float(lease), float(grace), float(hang_timeout)).run(start)


if __name__ == "__main__":
    main(*sys.argv[1:])
