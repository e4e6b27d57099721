"""What can be shown of the CUDA path without a GPU, and the tests that need one."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from genrecon.engine import Engine, chunk
from genrecon.engine.batch import Batch
from genrecon.engine.graphs import CudaCapture, Graphs
from genrecon.inverse.basis import DenseBasis
from genrecon.inverse.energy import Misfit
from genrecon.priors.generator import differentiable
from genrecon.priors.networks import Corrector, Denoiser
from genrecon.samplers.catalogue import SAMPLERS
from genrecon.samplers.parts.core import tree_map
from genrecon.schema.sampler import SPECS
from tests.engine.test_batching import mixed_jobs
from tests.parts import generated, psnr, request_for, run_all

triton = pytest.importorskip("triton")


@pytest.mark.slow
def test_kernels_and_graph_bookkeeping_under_the_interpreter():
    done = subprocess.run(
        [sys.executable, "-m", "tests.engine.interpreted"],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    causes = [
        done.stdout.count(f"RuntimeError: {cause}") for cause in ("capture failed", "the graph's result")
    ]
    assert done.stdout.count("No CUDA graph") == sum(causes) and all(causes)


def compiled(kernel, capability, types, *constants, **options):
    """A type of None is an argument that is left out."""
    from triton.backends.compiler import GPUTarget

    given = dict(zip(kernel.arg_names, types, strict=False))
    constants = dict(zip(kernel.arg_names[len(types) :], constants, strict=True))
    constants |= {name: None for name, kind in given.items() if kind is None}
    signature = {name: given.get(name) or "constexpr" for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


@pytest.mark.slow
@pytest.mark.parametrize("flag", [False, True])
def test_the_operator_kernel_compiles_for_an_h100(flag):
    from genrecon.inverse.grouped_matmul import multiply

    assert compiled(multiply, 90, ["*i64", "*fp32", "*fp32"], 784, 128, flag, flag, 16, 64).asm["cubin"]


@pytest.mark.parametrize(("capability", "shared"), [(90, 227 * 1024), (120, 99 * 1024)])
def test_the_widest_convolution_fits_the_shared_memory_of_a_card(capability, shared):
    from genrecon.priors.fused.gpu import convolve, tiling

    tile = tiling(256, 256)
    source, made = (
        f"tensordesc<fp16[1,1,{tile.height},{tile.width},{k}]>" for k in (tile.inputs, tile.outputs)
    )
    weight = f"tensordesc<fp16[1,1,{tile.outputs},{tile.inputs}]>"
    types = [source, weight, "*fp16", None, made, made, made, *["i32"] * 5]
    kernel = compiled(
        convolve, capability, types, 9, 1, *tile[:4], num_warps=tile.warps, num_stages=tile.stages
    )
    assert 0 < kernel.metadata.shared <= shared


@pytest.mark.parametrize(
    "name", [name for name in SPECS if SAMPLERS[name](**SPECS[name]().structure()).capturable]
)
def test_a_chunk_needs_nothing_from_the_host(models, name, monkeypatch):
    """Tensors on the meta device have no values, so a sync, a branch on one or a stray host tensor raises."""
    shapes = []

    def run(batch, mode, setup, running, noise, needed):
        setup, running, noise = tree_map(lambda tensor: tensor.to("meta"), (setup, running, noise[:, :2]))
        generator = differentiable(batch.prior.model.generator, "meta", torch.float16)
        energy = Misfit(generator, DenseBasis(torch.empty(8, 64, device="meta")), setup.data)
        features = batch.prior.features.to("meta")
        after, _ = chunk.advance(
            batch.sampler, energy, features, chunk.Mode(True, True), setup, running, noise
        )
        shapes.extend(
            tree_map(lambda tensor: (tensor.shape, tensor.dtype), rows) for rows in (running, after)
        )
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
def test_over_forty_graphs_with_room_for_two(models, caplog):
    """CUDA streams repeat after 32, and destroying a graph frees its stream's cuBLAS workspace."""
    replaying, plain = (Engine(models, "cuda", dtype=torch.float32) for _ in range(2))
    replaying.graphs, plain.graphs = Graphs(CudaCapture(), most=2), None
    truth, reserved = generated(models.load("mnist-vae"), 1), []
    for turn in range(48):
        sampler = {"steps": 8, "chains": (1, 2, 3, 4, 6, 8)[turn % 6]}
        request = request_for("mnist-vae", truth, 98, sampler=sampler, refine="none")
        # These take over whatever an eviction has freed, so a graph that still writes there shows.
        canaries = [torch.full((2**21,), 7.0, device="cuda") for _ in range(16)]
        got, wanted = replaying.reconstruct(request), plain.reconstruct(request)
        np.testing.assert_allclose(got.latents, wanted.latents, atol=2e-2)
        assert all((canary == 7).all() for canary in canaries)
        reserved.append(torch.cuda.memory_reserved())
        if turn == 24:
            replaying.graphs.clear()
    assert replaying.graphs.captures > 40 and replaying.graphs.count == 2
    assert max(reserved[12:]) < max(reserved[:12]) + 2**27
    assert not caplog.records


@pytest.mark.gpu
def test_a_failed_capture_leaves_the_thread_on_its_stream():
    one, stream = torch.ones(1, device="cuda"), torch.cuda.current_stream()
    with pytest.raises(RuntimeError):
        CudaCapture()(lambda: float(one))
    assert torch.cuda.current_stream() == stream and float(one + 1) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("name", SPECS)
def test_every_sampler_reconstructs_on_cuda_and_repeats(models, name, caplog):
    truth, engine = generated(models.load("mnist-dcgan"), 4), Engine(models, "cuda")
    request = request_for("mnist-vae", truth, 157, sampler={"name": name})
    result = engine.reconstruct(request)
    assert psnr(result.sampler_mean, truth) > 19 and psnr(result.images, truth) > 32
    np.testing.assert_array_equal(engine.reconstruct(request).images, result.images)
    assert not caplog.records


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("network", "shape"),
    [
        (partial(Denoiser, 32, 3, (1, 2, 4, 6)), (3, 3, 75, 130)),
        (partial(Corrector, 32, 3, (1, 2, 4, 6)), (1, 9, 8, 8)),
        (partial(Denoiser, 24, 1, (1, 5)), (2, 1, 33, 17)),
    ],
)
def test_the_fused_network_agrees_with_the_plain_one(network, shape):
    from tests.engine.interpreted import fused_agrees

    fused_agrees(network(), shape, torch.device("cuda", 0))
