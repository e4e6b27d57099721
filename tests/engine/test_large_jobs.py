"""Work that cannot be interrupted is kept short, or kept off the engine's thread."""

import threading
from dataclasses import replace

import numpy as np

from genrecon.engine import Engine
from genrecon.engine.batch import Batch
from genrecon.operators.separable import Separable
from genrecon.supervisor.workload import scene
from tests.parts import generated, psnr, request_for


def test_a_small_job_ends_while_a_large_one_is_inside_its_operator(models, monkeypatch):
    engine, truth = Engine(models, "cpu"), scene((1, 24, 24))[None]
    engine.sizes = replace(engine.sizes, tile_pixels=23**2)
    large = request_for("natural", truth, 300, {"kind": "mask", "seed": 0}, shape=(1, 24, 24), effort="fast")
    small = request_for("linear", generated(models.load("linear"), 1), 8, sampler={"steps": 5})
    inside, released, adjoint = threading.Event(), threading.Event(), Separable.adjoint

    def held(self, y):
        inside.set()
        assert released.wait(30)
        return adjoint(self, y)

    monkeypatch.setattr(Separable, "adjoint", held)
    engine.submit("large", large, owner="one")
    while not inside.is_set():
        assert not engine.advance()
    assert engine.reconstruct(small).images.shape == (1, 1, 4, 4)
    released.set()
    while not (outcomes := engine.advance()):
        pass
    assert psnr(np.clip(outcomes[0].result.images, 0, 1), truth) > 20
    engine.close()


def test_a_sampler_with_dear_steps_takes_fewer_rows(models, monkeypatch):
    rows, advance = [], Batch.advance

    def counted(self, chosen):
        rows.append(sum(wave.rows for wave in chosen))
        return advance(self, chosen)

    monkeypatch.setattr(Batch, "advance", counted)
    sampler = {"name": "hmc", "steps": 2, "chains": 4, "leapfrog_steps": 40}
    Engine(models, "cpu").reconstruct(
        request_for("linear", generated(models.load("linear"), 16), 8, sampler=sampler)
    )
    assert max(rows) == 16  # 64 rows of 10 gradients make a chunk
