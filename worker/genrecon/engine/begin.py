"""Turns a wave's request into per-row tensors and starting latents."""

import torch
from torch import Tensor

from genrecon.engine.chunk import Setup
from genrecon.engine.waves import Wave
from genrecon.inverse import starts
from genrecon.inverse.energy import Data, Misfit
from genrecon.samplers.parts import curvature
from genrecon.samplers.parts.plan import make_plan
from genrecon.schema.sampler import StochasticGradientSpec


def minibatch(wave: Wave) -> int:
    """How many coordinates each gradient uses."""
    spec, rank = wave.sampling.spec, wave.sampling.observed.operator.basis.rank
    return min(rank, spec.batch_size or rank) if isinstance(spec, StochasticGradientSpec) else rank


def begin(wave: Wave) -> tuple[Setup, Tensor]:
    sampling = wave.sampling
    spec, anneal = sampling.spec, sampling.spec.annealing
    wave.random = torch.Generator(sampling.prior.device).manual_seed(
        sampling.seed(0, wave.part.images.start, wave.chains.start)
    )
    per_image = _data(wave)
    data = Data(*(tensor.repeat_interleave(wave.each, 0) for tensor in per_image))
    position = _position(wave, per_image, data)
    decay, decay_steps = (
        (spec.decay, spec.decay_steps) if isinstance(spec, StochasticGradientSpec) else (0.0, 1.0)
    )
    plan = make_plan(
        position,
        burn_in=spec.burn_in_steps,
        beta=spec.beta or 1.0,
        schedule=anneal.schedule,
        anneal_start=anneal.start,
        anneal_steps=anneal.steps or 1,
        anneal_power=anneal.power,
        prior_weight=spec.prior_weight,
        radius=spec.radius,
        step_size=spec.step_size,
        decay=decay,
        decay_steps=decay_steps,
        options=spec.options(),
    )
    counts = position.new_tensor([spec.steps, spec.thin_steps, data.target.shape[1], minibatch(wave)])
    return Setup(plan, data, *counts[:, None, None].expand(-1, wave.rows, 1)), position


def _data(wave: Wave) -> Data:
    observed, images = wave.sampling.observed, wave.part.images
    target = observed.target[images]
    loss_weight = observed.noise_shape.reciprocal().expand_as(target)
    if wave.sampling.spec.beta is not None:
        return Data(target, (loss_weight.double() * observed.unit**2).float(), loss_weight)
    noise = observed.likely_noise[images]
    variance = wave.sampling.prior.manifest.model_error + noise * observed.noise_shape
    return Data(target, (0.5 / variance).expand_as(target), loss_weight)


def _position(wave: Wave, per_image: Data, data: Data) -> Tensor:
    sampling = wave.sampling
    spec, prior, basis = sampling.spec, sampling.prior, sampling.observed.operator.basis
    given = sampling.request.starts(prior.manifest.latent)
    if given is not None:
        return torch.tensor(given[wave.part.images, wave.chains], device=prior.device).flatten(0, 1)
    normal = wave.normals(prior.manifest.latent)
    if spec.init == "warm":
        # Algorithm 1 takes L, the smoothness of the loss, as given. It is measured at a draw from the prior,
        # since a generator may be flat at the centre. No start is wider than the prior.
        energy, elsewhere = Misfit(prior.exact, basis, data), wave.normals(2, normal.shape[1]).unbind(1)
        smoothness = curvature.probe(energy, energy(elsewhere[0]), elsewhere[1])
        scale = (2 * (spec.beta or 1.0) * smoothness).clamp(min=1).rsqrt()
        return starts.gaussian_in_ball(normal, scale, spec.radius)
    if spec.beta is None and spec.radius is None:
        return starts.screened(prior, basis, per_image, wave.chains, normal)
    return starts.gaussian_in_ball(normal, 1.0, spec.radius)
