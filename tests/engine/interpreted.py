"""The CUDA path's own logic on a CPU. `test_cuda_path` runs this under Triton's interpreter."""

import logging
import sys
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._pytree import tree_map

from genrecon.engine import Engine
from genrecon.engine.graphs import Graphs
from genrecon.inverse import grouped_matmul
from genrecon.inverse.basis import DenseBasis, Grouped
from genrecon.priors.denoiser import on_device
from genrecon.priors.fused import unet
from genrecon.priors.fused.gpu import GpuLayer
from genrecon.priors.networks import Corrector, Denoiser
from tests.engine.test_batching import mixed_jobs
from tests.parts import CPU, Linear, Models, run_all


def operator_kernels():
    torch.manual_seed(0)
    segments = [(DenseBasis(torch.randn(rank, 100) / 10), rows) for rank, rows in ((70, 18), (3, 1), (64, 2))]
    plain, images = Grouped(segments, 128), torch.randn(21, 100)
    for reduced, tolerance in ((False, 1e-5), (True, 5e-3)):
        kernels = grouped_matmul.Tabled(grouped_matmul.make_table(segments, reduced), 100, 128, reduced)
        coordinates = plain.forward(images)
        torch.testing.assert_close(kernels.forward(images), coordinates, atol=tolerance, rtol=0)
        torch.testing.assert_close(
            kernels.adjoint(coordinates), plain.adjoint(coordinates), atol=tolerance, rtol=0
        )


def fused_networks():
    for network, shape in (
        (Denoiser(8, 3, (1, 3)), (2, 3, 9, 20)),
        (Corrector(16, 3, (1, 2, 5)), (1, 9, 8, 8)),
    ):
        fused_agrees(network, shape, CPU)


def fused_agrees(network, shape, device):
    torch.manual_seed(0)
    for block in network.blocks:
        block.second.reset_parameters()
    planes, conditions = torch.randn(shape), torch.randn(shape[0], network.level[0].in_features)
    with patch.object(unet, "_layer_for", return_value=GpuLayer):
        placed = on_device(network, device, torch.float16)
    assert placed.fused is not None
    got, wanted = placed.mapped(planes.to(device), conditions.to(device)), network.mapped(planes, conditions)
    assert (got.cpu() - wanted).norm() < 3e-3 * wanted.norm()


def graphs():
    """A replay here reruns the first job's closure on the static tensors, so anything baked in shows."""
    models = Models(linear=Linear())
    jobs, plain, replaying = mixed_jobs(models, 3), Engine(models, "cpu"), Engine(models, "cpu")
    wanted = {key: plain.reconstruct(request).latents for key, request in jobs.items()}

    def check(shift):
        for key, request in jobs.items():
            replaying.submit(key, request)
        for key, outcome in run_all(replaying).items():
            np.testing.assert_allclose(outcome.result.latents, wanted[key], atol=1e-3, err_msg=shift)

    def refuse(function):
        raise RuntimeError("capture failed")

    replaying.graphs = Graphs(lambda function: function)
    check("first")
    captures = replaying.graphs.captures
    jobs = dict(reversed(jobs.items()))
    check("in another order")
    assert replaying.graphs.captures == captures > 0
    replaying.graphs = Graphs(refuse)
    check("without graphs")
    replaying.graphs = Graphs(lambda function: lambda: tree_map(torch.zeros_like, function()))
    check("with graphs that give a wrong result")
    assert replaying.graphs.failed and not replaying.graphs.nbytes
    replaying.graphs = Graphs(lambda function: function, most_bytes=1)
    check("with room for one graph")
    assert replaying.graphs.count == 1 < replaying.graphs.captures


if __name__ == "__main__":
    logging.basicConfig(stream=sys.stdout)
    operator_kernels()
    fused_networks()
    graphs()
