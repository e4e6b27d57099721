import copy

import pytest
import torch

from genrecon.priors.generator import differentiable
from genrecon.priors.registry import Registry
from genrecon.priors.winograd import WinogradDcgan
from genrecon.schema.manifest import Layer
from tests.parts import random_dcgan

TUTORIAL = [
    Layer(channels=64, stride=1, padding=0),
    Layer(channels=32, bias=True),
    Layer(channels=3, bias=True),
]
NETWORKS = {
    "mnist-vae": lambda: Registry().load("mnist-vae").generator,
    "cifar10-dcgan": lambda: Registry().load("cifar10-dcgan").generator,
    "odd crop": lambda: random_dcgan(5, 16, (3, 13, 10)),
    "tutorial head": lambda: random_dcgan(5, 0, (3, 16, 16), TUTORIAL),
    "no stem": lambda: random_dcgan(5, 0, (3, 8, 8), [Layer(channels=8), *TUTORIAL[1:]]),
}


def errors(network, generator, batch, device="cpu", scale=1.0):
    """The image's largest error, and the median chain's relative gradient error: a ReLU may flip in a few."""
    random = torch.Generator().manual_seed(batch)
    latents = torch.randn(batch, network.latent, generator=random)
    precise = latents.double().requires_grad_()
    wanted = copy.deepcopy(network).double()(precise).flatten(1)
    weights = scale * torch.randn(wanted.shape, generator=random)
    (grad,) = torch.autograd.grad(wanted, precise, weights.double())
    image, pull_back = generator(latents.to(device))
    relative = (pull_back(weights.to(device)).cpu() - grad).norm(dim=1) / grad.norm(dim=1)
    return float((image.cpu() - wanted.detach()).abs().max()), float(relative.median())


@pytest.mark.parametrize("name", NETWORKS)
def test_the_tuned_passes_match_float64_autograd(name):
    network = NETWORKS[name]()
    generators = [differentiable(network, "cpu")] + ([] if name == "no stem" else [WinogradDcgan(network)])
    for generator in generators:
        for batch in (1, 3, 9):  # each takes other tiles
            assert max(errors(network, generator, batch)) < 2e-4


@pytest.mark.parametrize(("dtype", "bound"), [(torch.bfloat16, 0.2), (torch.float16, 0.05)])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_reduced_precision_holds_for_a_gradient_of_any_size(dtype, bound, scale):
    network = NETWORKS["odd crop"]()
    image, grad = errors(network, differentiable(network, "cpu", dtype), 5, scale=scale)
    assert image < 10 * torch.finfo(dtype).eps and grad < bound


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mnist-vae", "cifar10-dcgan", "tutorial head"])
def test_half_precision_on_cuda(name):
    network = NETWORKS[name]()
    generator = differentiable(network, "cuda", torch.float16)
    for batch in (3, 300):
        assert max(errors(network, generator, batch, "cuda")) < 0.08
