"""The CPU's fused layers. `tests/engine/test_cuda_path.py` has the GPU's."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import silu

from genrecon.priors.denoiser import on_device
from genrecon.priors.fused import unet
from genrecon.priors.fused.cpu import CpuLayer
from genrecon.priors.fused.frozen import with_frozen_blocks
from genrecon.priors.networks import Corrector, Denoiser
from tests.parts import CPU


@pytest.fixture(autouse=True)
def seeded():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def untrained(network):
    for block in network.blocks:
        block.second.reset_parameters()
    return network.requires_grad_(False)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(32, 48, 3, padding=1),
        lambda: nn.Conv2d(16, 32, 2, 2),
        lambda: nn.ConvTranspose2d(48, 16, 2, 2),
    ],
)
def test_a_layer_agrees_with_double_precision_at_any_size(make):
    module = make().requires_grad_(False)
    layer, exact, shrink = CpuLayer(module), copy.deepcopy(module).double(), module.stride[0]
    for count, height, width in [(1, 1, 1), (3, 4, 24), *torch.randint(1, 15, (12, 3)).tolist()]:
        source = torch.randn(count, shrink * height, shrink * width, module.in_channels)
        wanted = exact(source.double().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        gain, skip = (
            None if module.transposed else torch.randn(count, wanted.shape[3]),
            torch.randn(wanted.shape),
        )
        wanted = wanted * (1 if gain is None else gain[:, None, None]) + skip
        found = layer(source, gain, skip)
        torch.testing.assert_close(tuple(found), (wanted.float(), silu(wanted).float()), atol=5e-5, rtol=0)


def test_the_activation_holds_over_the_whole_range():
    module = nn.Conv2d(16, 16, 3, padding=1).requires_grad_(False)
    module.bias.zero_()
    sizes = torch.cat(
        [torch.linspace(0, 100, 1000), torch.logspace(-20, 30, 598), torch.tensor([torch.inf, torch.nan])]
    )
    values = torch.cat([sizes, -sizes]).view(1, 10, 20, 16)
    found = CpuLayer(module)(torch.zeros_like(values), skip=values).activated
    torch.testing.assert_close(found, silu(values), atol=5e-6, rtol=2e-6, equal_nan=True)


@pytest.mark.parametrize(
    ("make", "shape"),
    [(lambda: Denoiser(16, 1, (1, 3)), (2, 1, 9, 20)), (lambda: Corrector(32, 3, (1, 2, 5)), (3, 9, 30, 17))],
)
def test_a_network_agrees_with_the_plain_one_and_repeats_on_any_number_of_threads(make, shape):
    network = untrained(make())
    planes, conditions = torch.randn(shape), torch.randn(shape[0], network.level[0].in_features)
    placed, level = on_device(network, CPU, torch.float32), network.level(conditions)
    wanted = network.mapped(planes, conditions)
    assert placed.fused is not None
    assert (placed.mapped(planes, conditions) - wanted).norm() < 1e-5 * wanted.norm()
    found = []
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        found.append(placed.fused(planes[:, :, :8, :16], level))
    assert torch.equal(found[0], found[1]) and torch.equal(found[0], found[2])


def test_gradients_pass_through_frozen_blocks_as_through_the_plain_ones():
    network = untrained(Denoiser(16, 3, (1, 2))).requires_grad_(True)
    learner = with_frozen_blocks(network, torch.float32)
    assert not isinstance(learner.blocks[0].first, nn.Conv2d)
    noisy, sigma = torch.randn(2, 3, 10, 14), torch.tensor([0.1, 0.5])
    learning = [each for each in network.parameters() if each.requires_grad]
    found, wanted = (
        torch.autograd.grad(each(noisy, sigma).square().sum(), learning) for each in (learner, network)
    )
    assert all(
        (ours - theirs).norm() < 1e-4 * theirs.norm() for ours, theirs in zip(found, wanted, strict=True)
    )


def test_a_network_that_the_kernels_do_not_fit_or_cannot_run_keeps_the_library(monkeypatch, caplog):
    assert on_device(Denoiser(24, 1), CPU, torch.float32).fused is None and not caplog.text

    def unwritable(weight):
        raise RuntimeError("cannot cache function")

    monkeypatch.setattr(unet, "_layer_for", unwritable)
    assert on_device(Denoiser(16, 1), CPU, torch.float32).fused is None
    assert "cannot cache function" in caplog.text
