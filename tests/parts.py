"""Small models and requests for the tests of the numerical code."""

import numpy as np
import torch
from pydantic import TypeAdapter

from genrecon.operators import array_id, build
from genrecon.priors.folder import Model
from genrecon.priors.networks import Dcgan, paper_layers
from genrecon.priors.registry import Registry
from genrecon.schema.manifest import ExportedSpec, Manifest
from genrecon.schema.request import Request
from genrecon.schema.sensing import Sensing

CPU = torch.device("cpu")


def spec_of(sensing):
    if isinstance(sensing, np.ndarray):
        sensing = {"kind": "matrix", "id": array_id(sensing)}
    return TypeAdapter(Sensing).validate_python(sensing)


def operator_of(sensing, shape, m=None):
    return build(spec_of(sensing), shape, m, *([sensing] if isinstance(sensing, np.ndarray) else []))


def request_for(model, images, m=None, sensing=None, noise=0.0, **fields):
    sensing = {"kind": "gaussian", "seed": 1} if sensing is None else sensing
    y = operator_of(sensing, images.shape[1:], m).measure(images)
    y = y + noise * np.random.RandomState(0).standard_normal(y.shape)
    return Request(
        **{
            "model": model,
            "measurements": y,
            "sensing": spec_of(sensing),
            "noise_std": noise,
            "seed": 0,
            **fields,
        }
    )


def psnr(found, truth):
    return float((-10 * np.log10(((found - truth) ** 2).mean((1, 2, 3)))).mean())


def random_dcgan(latent, width, shape, layers=None):
    """With BatchNorm statistics that matter."""
    torch.manual_seed(0)
    network = Dcgan(latent, layers or paper_layers(width, shape), shape)
    with torch.no_grad():
        for module in network.main:
            if isinstance(module, torch.nn.BatchNorm2d):
                module.weight.uniform_(0.5, 1.5)
                module.bias.normal_(0, 0.3)
                module.momentum = None
        network(torch.randn(16, latent))
    return network.eval().requires_grad_(False)


class Linear(torch.nn.Module):
    """G(z) = W z, whose posterior is known."""

    def __init__(self, latent=3, shape=(1, 4, 4), scales=0.15):
        super().__init__()
        self.shape = shape
        weight = torch.randn(int(np.prod(shape)), latent, generator=torch.Generator().manual_seed(1))
        self.register_buffer("weight", weight * scales)

    def forward(self, latents):
        return (latents @ self.weight.T).view(-1, *self.shape)


class Models(Registry):
    """The bundled models, and some that live only in memory."""

    def __init__(self, **networks):
        super().__init__()
        self.extra = {}
        for name, network in networks.items():
            latent = network.latent if isinstance(network, Dcgan) else network.weight.shape[1]
            manifest = Manifest(
                name=name, shape=network.shape, latent=latent, generator=ExportedSpec(), model_error=0.01
            )
            self.extra[name] = Model(manifest, network)

    def manifest(self, name):
        return self.extra[name].manifest if name in self.extra else super().manifest(name)

    def load(self, name, hash=None):
        return self.extra.get(name) or super().load(name, hash)


def generated(model, count, seed=0):
    """Images in [0, 1] from a model's own range."""
    latents = torch.randn(count, model.manifest.latent, generator=torch.Generator().manual_seed(seed))
    return (model.generator(latents).double().numpy() + 1) / 2


def run_all(engine):
    """Each job's outcome, in the order in which they ended."""
    outcomes = {}
    while engine.busy:
        for outcome in engine.advance():
            assert outcome.key not in outcomes
            outcomes[outcome.key] = outcome
    return outcomes
