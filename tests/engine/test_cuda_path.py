"""What can be shown of the CUDA path without a GPU, and the tests that need one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from genrecon.engine import Engine, chunk
from genrecon.engine.batch import Batch
from genrecon.inverse.basis import DenseBasis
from genrecon.inverse.energy import Misfit
from genrecon.priors.generator import differentiable
from genrecon.samplers.catalogue import SAMPLERS
from genrecon.samplers.core import each
from genrecon.schema.sampler import SPECS
from tests.engine.test_batching import mixed_jobs
from tests.parts import generated, psnr, request_for, run_all

triton = pytest.importorskip("triton")


def test_kernels_and_graph_bookkeeping_under_the_interpreter():
    done = subprocess.run(
        [sys.executable, "-m", "tests.engine.interpreted"],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "The fused kernels failed" in done.stdout
    assert done.stdout.count("No CUDA graph") == done.stdout.count("RuntimeError: capture failed") > 0


@pytest.mark.parametrize("flag", [False, True])
def test_the_kernels_compile_for_an_h100(flag):
    from triton.backends.compiler import GPUTarget

    from genrecon.inverse.tabled import multiply
    from genrecon.priors.fused import doubling

    def compiled(kernel, types, *constants):
        constants = dict(zip(kernel.arg_names[len(types) :], constants, strict=True))
        signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
        return triton.compile(
            triton.compiler.ASTSource(kernel, signature, constants), target=GPUTarget("cuda", 90, 32)
        ).asm

    assert compiled(multiply, ["*i64", "*fp32", "*fp32"], 784, 128, flag, flag, 16, 64)["cubin"]
    assert "wgmma" in compiled(doubling, ["*fp16"] * 4 + ["i32"], 8, 256, 128, flag, 128, 128, 64)["ptx"]


@pytest.mark.parametrize(
    "name", [name for name in SPECS if SAMPLERS[name](**SPECS[name]().structure()).capturable]
)
def test_a_chunk_needs_nothing_from_the_host(models, name, monkeypatch):
    """Tensors on the meta device have no values, so a sync, a branch on one or a stray host tensor raises."""
    shapes = []

    def run(batch, mode, setup, running, noise, needed):
        setup, running, noise = each(lambda tensor: tensor.to("meta"), (setup, running, noise[:, :2]))
        generator = differentiable(batch.prior.model.generator, "meta", torch.float16)
        energy = Misfit(generator, DenseBasis(torch.empty(8, 64, device="meta")), setup.data)
        features = batch.prior.features.to("meta")
        after, _ = chunk.advance(
            batch.sampler, energy, features, chunk.Mode(True, True), setup, running, noise
        )
        shapes.extend(each(lambda tensor: (tensor.shape, tensor.dtype), rows) for rows in (running, after))
        raise StopIteration

    monkeypatch.setattr(Batch, "_run", run)
    engine = Engine(models, "cpu")
    engine.submit("job", request_for("tiny", generated(models.load("tiny"), 1), 8, sampler={"name": name}))
    (outcome,) = engine.advance()
    assert "StopIteration" in str(outcome.error)
    assert shapes[0] == shapes[1]


@pytest.mark.gpu
def test_graphs_agree_with_plain_launches_and_are_not_captured_again(models, caplog):
    jobs, replaying, plain = mixed_jobs(models, 12), Engine(models, "cuda"), Engine(models, "cuda")
    plain.graphs = None
    for key, request in jobs.items():
        replaying.submit(key, request)
    for key, outcome in run_all(replaying).items():
        np.testing.assert_allclose(outcome.result.latents, plain.reconstruct(jobs[key]).latents, atol=1e-3)
    truth, captures = generated(models.load("linear"), 1), []
    for seed in range(3):
        replaying.reconstruct(request_for("linear", truth, 8 + seed, {"kind": "gaussian", "seed": seed}))
        captures.append(replaying.graphs.captures)
    assert captures[0] == captures[2] > 0
    assert not caplog.records


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", SPECS)
def test_every_sampler_reconstructs_on_cuda_and_repeats(models, name, fused, caplog):
    truth, engine = generated(models.load("mnist-dcgan"), 4), Engine(models, "cuda", fused=fused)
    request = request_for("mnist-vae", truth, 157, sampler={"name": name})
    result = engine.reconstruct(request)
    assert psnr(result.sampler_mean, truth) > 19 and psnr(result.images, truth) > 32
    np.testing.assert_array_equal(engine.reconstruct(request).images, result.images)
    assert not caplog.records
