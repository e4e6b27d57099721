"""The samplers' parameters. Whatever is left out tunes itself; what is given is used as given."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from genrecon.schema.base import Contract, Flag, InputError, NonNegative, Positive, Real

Count = Annotated[int, Field(strict=True, ge=1, le=10**7)]
Latents = Annotated[list[Real], Field(min_length=1, fail_fast=True)]

# `thin` defaults to the smallest value that keeps at most this many draws a chain.
DEFAULT_DRAWS = 250


class Anneal(Contract):
    """How the energy's weight rises to its final value."""

    schedule: Literal["constant", "geometric", "polynomial"] = "geometric"
    start: Annotated[float, Field(strict=True, ge=1e-12, le=1)] = 0.01
    """The first step's weight, as a share of the final one."""
    steps: Count | None = None
    """How many steps the rise takes; most of the burn-in if left out."""
    power: Annotated[float, Field(strict=True, ge=0.01, le=100)] = 2.0
    """Of the polynomial schedule."""


class SamplerSpec(Contract):
    """What every sampler takes."""

    # Fields that change the shape of a step. Jobs share a batch only if these agree.
    structural: ClassVar[tuple[str, ...]] = ()

    name: str
    steps: Count = 300
    """All steps, the burn-in included."""
    chains: Annotated[int, Field(strict=True, ge=1, le=4096)] = 4
    """For each image."""
    burn_in: Annotated[int, Field(strict=True, ge=0, le=10**7)] | None = None
    """Steps that tune and are not kept; 60% if left out."""
    thin: Count | None = None
    """Every thin-th state is kept, counting back from the last."""
    step_size: Positive | None = None
    beta: Positive | None = None
    """Given, the energy is beta times the loss F. Left out, it is that of the Bayesian posterior."""
    prior_weight: NonNegative = 1.0
    radius: Positive | None = None
    """Keeps the latents within this ball."""
    anneal: Anneal | None = None
    """Geometric if this and beta are left out; constant if only this is."""
    init: Literal["prior", "warm"] | Latents | list[Latents] | list[list[Latents]] = "prior"
    """Or the starting latents, as [d], [chain][d] or [image][chain][d]."""

    @model_validator(mode="after")
    def _keeps_a_draw(self) -> Self:
        if self.burn_in is not None and self.burn_in >= self.steps:
            raise InputError(f"burn_in ({self.burn_in}) must be less than steps ({self.steps})")
        return self

    @property
    def warm_up(self) -> int:
        """`burn_in`, or its default."""
        return self.steps * 3 // 5 if self.burn_in is None else self.burn_in

    @property
    def stride(self) -> int:
        """`thin`, or its default."""
        return self.thin or -(-(self.steps - self.warm_up) // DEFAULT_DRAWS)

    @property
    def draws(self) -> int:
        """How many states each chain keeps."""
        return -(-(self.steps - self.warm_up) // self.stride)

    @property
    def annealing(self) -> Anneal:
        """`anneal`, or its default, with its length filled in."""
        anneal = self.anneal or Anneal(schedule="geometric" if self.beta is None else "constant")
        if self.warm_up == 0 and anneal.steps is None:
            anneal = anneal.model_copy(update={"schedule": "constant"})
        return anneal.model_copy(update={"steps": anneal.steps or max(1, self.warm_up * 2 // 3)})

    def cost(self, latent: int) -> float:
        """The price of one step of one chain, in gradients of the generator."""
        return 1.0

    def structure(self) -> dict[str, Any]:
        """The arguments of the sampler's constructor."""
        return {name: getattr(self, name) for name in self.structural}

    def options(self) -> dict[str, float | None]:
        """The sampler's own parameters that may differ from chain to chain."""
        return {}


class StochasticGradientSpec(SamplerSpec):
    """A sampler that needs only an unbiased gradient."""

    batch_size: Count | None = None
    """How many measurements each gradient uses; all if left out."""
    decay: Annotated[float, Field(strict=True, ge=0, le=1)] = 0.0
    """The step size at step k is step_size * (1 + k / decay_steps) ** -decay."""
    decay_steps: Positive = 100.0


class CsSgld(StochasticGradientSpec):
    """Langevin dynamics in the latent space (Nguyen, Jagatap and Hegde, Algorithm 1)."""

    name: Literal["cs-sgld"] = "cs-sgld"
    max_step: Flag | Positive = False
    """Rejects steps longer than this r; true takes r = sqrt(10 step_size d / beta)."""

    def options(self) -> dict[str, float | None]:
        if isinstance(self.max_step, bool):
            return {"max_step": None if self.max_step else float("inf")}
        return {"max_step": self.max_step}


def _default_name(value: object) -> object:
    return {"name": "cs-sgld", **value} if isinstance(value, dict) else value


SPECS: dict[str, type[SamplerSpec]] = {"cs-sgld": CsSgld}
AnySampler = Annotated[CsSgld, BeforeValidator(_default_name)]
