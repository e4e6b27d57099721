"""Collects an ended part's chains, discards the outliers among them, and averages the rest."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from genrecon.diagnostics import chains
from genrecon.diagnostics.chains import DIVERGED, OK, Course
from genrecon.engine.outcome import JobError
from genrecon.engine.waves import Part
from genrecon.inverse.pooled import Pooled
from genrecon.schema.arrays import Array
from genrecon.schema.sampler import SamplerSpec

DECODED = 4


class Chains(NamedTuple):
    """On the host. The leading axes are [image, chain]."""

    status: Array
    latents: Array  # [..., draw, d]
    losses: Array  # [..., draw], in y's units
    features: Array  # [..., draw, features]
    acceptance: Array
    step_size: Array
    decoded: Array  # [image, DECODED, n], in [-1, 1]


def pool_chains(part: Part, optimiser: bool) -> tuple[Chains, Pooled]:
    sampling = part.sampling
    spec, prior, observed, basis = (
        sampling.spec,
        sampling.prior,
        sampling.observed,
        sampling.observed.operator.basis,
    )
    ends = [wave.parked[1] for wave in part.waves if wave.parked is not None]

    def gathered(tensors: list[Tensor]) -> Tensor:
        return torch.cat([tensor.unflatten(0, (part.count, -1)) for tensor in tensors], 1)

    trace = gathered([torch.cat(wave.trace, 1) for wave in part.waves]).cpu().numpy()
    tallies = [
        torch.cat([w.start_energy, e.accepted, e.state.step_size], 1)
        for w, e in zip(part.waves, ends, strict=True)
    ]
    start_energy, accepted, step_size = gathered(tallies).cpu().numpy().transpose(2, 0, 1)
    energy, losses, latents, features = np.split(trace, [1, 2, 2 + prior.manifest.latent], axis=3)
    beta = np.float64(spec.beta or 1.0)
    course = Course(beta * energy[..., 0], beta * start_energy, latents)
    status = chains.judge(course, basis.rank, _reach(spec), tuned=spec.step_size is None)
    _require_survivors(part, status)
    latents[status == DIVERGED] = 0
    used = chains.winners(course, status, spec.prior_weight) if optimiser else status == OK

    # The last states are decoded again because the chains may have run in reduced precision.
    shown = np.stack([_spaced(each[mask]) for each, mask in zip(latents, used, strict=True)])
    wanted = torch.from_numpy(np.concatenate([latents[:, :, -1], shown], 1)).to(prior.device)
    last, decoded = (
        prior.decode(wanted.flatten(0, 1)).unflatten(0, (part.count, -1)).split([spec.chains, DECODED], 1)
    )
    target = observed.target[part.images]
    residual = basis.forward(last.flatten(0, 1)).unflatten(0, (part.count, -1)) - target[:, None]
    losses = losses[..., 0].astype(np.float64)
    losses[:, :, -1] = (residual.double().square() / observed.noise_shape).sum(2).cpu().numpy()
    losses = losses * observed.unit**2 + observed.outside[part.images, None, None]
    for array in (latents, losses, features, step_size):
        array[status == DIVERGED] = np.nan

    if optimiser:
        mean = _pooled(last, used)
        spread = _pooled((last - mean[:, None]).square(), status == OK)
    else:
        means = gathered([end.total for end in ends]) / spec.draws
        within = (gathered([end.squares for end in ends]) / spec.draws - means.square()).clamp(min=0)
        mean = _pooled(means, used)
        spread = _spread(_pooled(within, used), _pooled((means - mean[:, None]).square(), used), used)
    pooled = Pooled(
        bases=[basis] * part.count,
        seeds=[sampling.seed(1, image) for image in range(part.images.start, part.images.stop)],
        target=target,
        blank=observed.blank.expand_as(target),
        measured=torch.ones_like(target),
        noise_shape=observed.noise_shape.expand_as(target),
        noise=observed.noise[part.images],
        mean=mean,
        spread=spread,
    )
    acceptance = accepted / (spec.steps - spec.burn_in_steps)
    return Chains(status, latents, losses, features, acceptance, step_size, decoded.cpu().numpy()), pooled


def _spread(within: Tensor, between: Tensor, used: Array) -> Tensor:
    """The variance of the truth around the mean of k chains, each of which explores only its own region.

    The truth is one more draw beside k regions, which widens their scatter by (k + 1)/(k − 1). A lone chain
    shows no scatter, so its own motion has to stand in.
    """
    k = torch.from_numpy(used.sum(1, keepdims=True)).to(within)
    return within + torch.where(k > 1, between * (k + 1) / (k - 1), within)


def _reach(spec: SamplerSpec) -> float:
    """The root mean square of a latent that has diffused freely, or as far as the prior lets it."""
    free = 1 + 2 * (spec.step_size or 0.0) * spec.steps / (spec.beta or 1.0)
    return float(max(1.0, min(free, 1 / max(spec.prior_weight, 1e-30))) ** 0.5)


def _require_survivors(part: Part, status: Array) -> None:
    lost = np.flatnonzero((status == DIVERGED).all(1))
    if len(lost):
        spec = part.sampling.spec
        remedy = (
            f"lower sampler.step_size (it is {spec.step_size:g}), or leave it out so that it is tuned"
            if spec.step_size is not None
            else "check the scale of y, pixel_range and sensing.scale, or leave sampler.beta out"
        )
        raise JobError("diverged", f"Every chain of image {part.images.start + lost[0]} diverged; {remedy}.")


def _spaced(latents: Array) -> Array:
    """[chain, draw, d] -> DECODED draws spread over the chains, the last one included."""
    flat = latents.reshape(-1, latents.shape[2])
    return np.asarray(flat[(np.arange(1, DECODED + 1) * len(flat) - 1) // DECODED])


def _pooled(values: Tensor, used: Array) -> Tensor:
    """The mean of [image, chain, ...] over the chains in use."""
    mask = torch.from_numpy(used).to(values.device)[:, :, None]
    return values.where(mask, 0).sum(1) / mask.sum(1)
