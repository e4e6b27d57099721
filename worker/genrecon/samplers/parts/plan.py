"""Each chain's settings for a whole run, and the schedules that turn them into those of one step."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from genrecon.samplers.parts.core import Controls

Schedule = Literal["constant", "geometric", "polynomial"]


class Plan(NamedTuple):
    """Every tensor is [chain, 1], so chains with different settings share a batch."""

    burn_in: Tensor
    beta: Tensor
    anneal_start: Tensor
    anneal_steps: Tensor
    anneal_power: Tensor  # 0 for the geometric schedule
    prior_weight: Tensor
    radius: Tensor
    step_size: Tensor
    decay: Tensor
    decay_steps: Tensor
    options: dict[str, Tensor]


def make_plan(
    like: Tensor,
    *,
    burn_in: int = 0,
    beta: float = 1.0,
    schedule: Schedule = "constant",
    anneal_start: float = 0.01,
    anneal_steps: int = 1,
    anneal_power: float = 2.0,
    prior_weight: float = 0.0,
    radius: float | None = None,
    step_size: float | None = None,
    decay: float = 0.0,
    decay_steps: float = 100.0,
    options: Mapping[str, float | None] | None = None,
) -> Plan:
    """The same settings for every chain of the positions `like`. None leaves a value to the sampler."""
    options = options or {}
    values = [
        burn_in,
        beta,
        1.0 if schedule == "constant" else anneal_start,
        anneal_steps,
        anneal_power if schedule == "polynomial" else 0.0,
        prior_weight,
        math.inf if radius is None else radius,
        step_size,
        decay,
        decay_steps,
    ]
    row = like.new_tensor([math.nan if value is None else value for value in (*values, *options.values())])
    columns = row[:, None, None].expand(-1, len(like), 1).unbind()
    return Plan._make([*columns[: len(values)], dict(zip(options, columns[len(values) :], strict=True))])


def schedule(plan: Plan, first: Tensor, count: int) -> list[Controls]:
    """The controls of `count` steps, from each chain's step `first` ([chain, 1]) on."""
    step = first + torch.arange(count, device=first.device, dtype=first.dtype)[:, None, None]
    done = (step / plan.anneal_steps).clamp(max=1)
    geometric = plan.anneal_start ** (1 - done)
    polynomial = plan.anneal_start + (1 - plan.anneal_start) * done**plan.anneal_power
    beta = plan.beta * torch.where(plan.anneal_power == 0, geometric, polynomial)
    decay = (1 + step / plan.decay_steps) ** -plan.decay
    return [
        Controls(
            k, plan.burn_in, tuning, b, plan.prior_weight, plan.radius, plan.step_size, factor, plan.options
        )
        for k, tuning, b, factor in zip(step, step < plan.burn_in, beta, decay, strict=True)
    ]
