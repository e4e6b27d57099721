import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from genrecon.engine import Engine
from genrecon.inverse import factored
from genrecon.inverse.cancellable import in_child_process
from genrecon.schema.base import InputError
from tests.parts import CPU, Linear, Models, generated, operator_of, request_for
from tests.service_parts import until


def test_a_child_process_gives_the_same_factors_and_errors(monkeypatch):
    operator = operator_of({"kind": "gaussian", "seed": 0}, (1, 4, 4), 40)
    here = factored.factor(operator, CPU)
    monkeypatch.setattr(factored, "LONG", 0)
    np.testing.assert_allclose(factored.factor(operator, CPU).singular, here.singular)
    with pytest.raises(InputError, match="all zeros"):
        in_child_process(factored._decompose, torch.zeros(3, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_cancelling_a_job_kills_its_factorisation(monkeypatch):
    def children():
        tasks = Path(f"/proc/{os.getpid()}/task").iterdir()
        pids = [pid for task in tasks for pid in (task / "children").read_text().split()]
        return [int(pid) for pid in pids if "inverse.cancellable" in Path(f"/proc/{pid}/cmdline").read_text()]

    monkeypatch.setattr(factored, "LONG", 0)
    models = Models(linear=Linear())
    engine = Engine(models, "cpu")
    engine.submit("job", request_for("linear", generated(models.load("linear"), 1), 20_000))
    [child] = until(children)
    os.kill(child, signal.SIGSTOP)  # Left alone, it would now never end.
    engine.cancel("job")
    until(lambda: not Path(f"/proc/{child}").exists())
    engine.close()
