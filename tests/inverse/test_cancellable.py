import os
import signal
import sys
from concurrent.futures import CancelledError
from contextvars import Context
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import torch

from genrecon.engine import Engine
from genrecon.inverse import factored
from genrecon.inverse.cancellable import in_child_process
from genrecon.operators import array_id, build, cancelling
from genrecon.operators.blocks import Blocks
from genrecon.schema.base import InputError
from tests.parts import CPU, Linear, Models, generated, operator_of, request_for, spec_of
from tests.service_parts import until


@pytest.mark.slow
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


def coils_found():
    mask = np.ones((16, 16), bool)
    spec = spec_of({"kind": "fourier", "mask": array_id(mask), "coils": "auto"})
    build(spec, (1, 16, 16), 512, mask, readings=np.fft.fft2(np.ones((2, 16, 16))).ravel())


TWO_VIEWS = {"kind": "radon", "angles": [0, 45]}, (1, 8, 8), 24
PREPARATIONS = {
    "gaussian": lambda: operator_of({"kind": "gaussian", "seed": 0}, (1, 4, 4), 8),
    "bernoulli": lambda: operator_of({"kind": "bernoulli", "seed": 0}, (1, 4, 4), 8),
    "spectra": lambda: Blocks((1, 4, 4), (1, 2, 2), np.eye(4)).prepare(),
    "radon's matrix": lambda: operator_of(*TWO_VIEWS)._sparse(),
    "radon's kernel": lambda: operator_of(*TWO_VIEWS).to(CPU).forward(torch.ones(1, 64)),
    "coils": coils_found,
}


@pytest.mark.parametrize("name", PREPARATIONS)
def test_preparing_an_operator_ends_when_its_job_is_cancelled(name):
    cancelled, context = Event(), Context()
    context.run(cancelling.CANCELLED.set, cancelled)
    context.run(PREPARATIONS[name])
    cancelled.set()
    with pytest.raises(CancelledError):
        context.run(PREPARATIONS[name])


@pytest.mark.parametrize("rng", ["numpy", "numpy-pcg64"])
def test_a_matrix_drawn_in_pieces_is_the_one_drawn_at_once(monkeypatch, rng):
    monkeypatch.setattr(cancelling, "PIECE", 7)
    stream = np.random.RandomState(3) if rng == "numpy" else np.random.default_rng(3)
    operator = operator_of({"kind": "gaussian", "seed": 3, "rng": rng, "scale": 1.0}, (1, 4, 4), 5)
    np.testing.assert_array_equal(operator.matrix(), stream.standard_normal((5, 16)))
