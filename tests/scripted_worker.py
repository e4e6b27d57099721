"""The real runner on an engine that only keeps time, for faults that no CPU can be made to have.

A job takes a millisecond a step, and its result is its seed. A few seeds name a fault.
"""

import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from genrecon.jobs import logs
from genrecon.runner.loop import Runner
from genrecon.schema.manifest import Manifest

KILLS_THE_WORKER, HANGS_AT_FIRST, FATAL_AT_FIRST, FILLS_THE_MEMORY = range(9001, 9005)


def manifest(name="toy"):
    generator = {"kind": "exported"}
    return Manifest(name=name, shape=(1, 28, 28), latent=4, generator=generator, model_error=0.01)


class ScriptedEngine:
    device, rows, fill, chain_steps = "script", 4, 1.0, 0

    def __init__(self):
        self.jobs, self.pulse = {}, time.monotonic()

    @property
    def busy(self):
        return bool(self.jobs)

    def submit(self, key, request, *arrays, owner=""):
        self.jobs[key] = request, time.monotonic()

    def cancel(self, key):
        self.jobs.pop(key, None)

    def advance(self):
        self.pulse = time.monotonic()
        time.sleep(0.01)
        for key, (request, _) in self.jobs.items():
            first = key.endswith(":1")
            if request.seed == KILLS_THE_WORKER:
                os.kill(os.getpid(), signal.SIGKILL)
            if request.seed == HANGS_AT_FIRST and first:
                time.sleep(600)
            if request.seed == FATAL_AT_FIRST and first:
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
        ended = [key for key, progress in self.progress().items() if progress.fraction >= 1]
        return [self._outcome(key, self.jobs.pop(key)[0].seed) for key in ended]

    def _outcome(self, key, seed):
        return SimpleNamespace(key=key, error=None, result=SimpleNamespace(to_npz=lambda: b"%d" % seed))

    def progress(self):
        return {
            key: SimpleNamespace(fraction=(time.monotonic() - start) * 1000 / request.sampler.steps, loss=1.5)
            for key, (request, start) in self.jobs.items()
        }

    def has_memory(self):
        return all(request.seed != FILLS_THE_MEMORY for request, _ in self.jobs.values())

    def warm(self, name):
        pass

    def close(self):
        pass


def main(lease, grace, hang_timeout, gate):
    def start():
        while gate and not Path(gate).exists():
            time.sleep(0.02)
        models = [manifest("toy"), manifest("other")]
        return SimpleNamespace(refresh=lambda: None, manifests=lambda: models), ScriptedEngine()

    logs.configure("worker", "info")
    Runner(os.environ["GENRECON_REDIS_URL"], float(lease), float(grace), float(hang_timeout)).run(start)


if __name__ == "__main__":
    main(*sys.argv[1:])
