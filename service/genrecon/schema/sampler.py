"""The samplers' parameters. Whatever is left out tunes itself; what is given is used as given."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import ConfigDict, Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from genrecon.schema.base import Contract, Flag, InputError, NonNegative, Positive, Real

Count = Annotated[int, Field(strict=True, ge=1, le=10**7)]
Latents = Annotated[list[Real], Field(min_length=1, fail_fast=True)]
Steps = Annotated[Count, Field(description="All steps, the burn-in included.")]
Chains = Annotated[int, Field(strict=True, ge=1, le=4096, description="For each image.")]
StepNumber = Annotated[int, Field(strict=True, ge=0, le=10**7)]
Share = Annotated[float, Field(strict=True, ge=0, le=0.999999)]

DEFAULT_SAMPLER = "cs-sgld"
# `thin` defaults to the smallest value that keeps at most this many draws a chain.
DEFAULT_DRAWS = 250


class Anneal(Contract):
    """How the energy's weight rises to its final value."""

    schedule: Literal["constant", "geometric", "polynomial"] = "geometric"
    start: Annotated[float, Field(strict=True, ge=1e-12, le=1)] = 0.1
    """The first step's weight, as a share of the final one."""
    steps: Count | None = None
    """How many steps the rise takes; most of the burn-in if left out."""
    power: Annotated[float, Field(strict=True, ge=0.01, le=100)] = 2.0
    """Of the polynomial schedule."""


def _require_name(schema: dict[str, Any]) -> None:
    """Over HTTP only the default sampler can go unnamed."""
    if schema["properties"]["name"].get("const") != DEFAULT_SAMPLER:
        schema["required"] = ["name"]


class SamplerSpec(Contract):
    """What every sampler takes."""

    model_config = ConfigDict(json_schema_extra=_require_name)

    # Fields that change the shape of a step. Jobs share a batch only if these agree.
    structural: ClassVar[tuple[str, ...]] = ()
    # The sampler's own fields that may differ from chain to chain.
    per_chain: ClassVar[tuple[str, ...]] = ()

    name: str
    steps: Steps = 300
    chains: Chains = 4
    burn_in: StepNumber | None = None
    """Steps that tune and are not kept. Left out, 60%; for an optimiser, all but the last."""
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

    def model_post_init(self, context: Any, /) -> None:
        # A dump of only the fields that were set must not turn into the default sampler.
        self.model_fields_set.add("name")

    @property
    def burn_in_steps(self) -> int:
        """`burn_in`, or its default."""
        return self.steps * 3 // 5 if self.burn_in is None else self.burn_in

    @property
    def thin_steps(self) -> int:
        """`thin`, or its default."""
        return self.thin or -(-(self.steps - self.burn_in_steps) // DEFAULT_DRAWS)

    @property
    def draws(self) -> int:
        """How many states each chain keeps."""
        return -(-(self.steps - self.burn_in_steps) // self.thin_steps)

    @property
    def annealing(self) -> Anneal:
        """`anneal`, or its default, with its length filled in."""
        anneal = self.anneal or Anneal(schedule="geometric" if self.beta is None else "constant")
        if self.burn_in_steps == 0 and anneal.steps is None:
            anneal = anneal.model_copy(update={"schedule": "constant"})
        return anneal.model_copy(update={"steps": anneal.steps or max(1, self.burn_in_steps * 2 // 3)})

    def cost(self, latent: int) -> float:
        """The price of one step of one chain, in gradients of the generator."""
        return 1.0

    def peak_cost(self, latent: int) -> float:
        """The price of its dearest step."""
        return self.cost(latent)

    def structure(self) -> dict[str, Any]:
        """The arguments of the sampler's constructor."""
        return {name: getattr(self, name) for name in self.structural}

    def options(self) -> dict[str, float | None]:
        """The sampler's own parameters that may differ from chain to chain."""
        return {name: getattr(self, name) for name in self.per_chain}


class StochasticGradientSpec(SamplerSpec):
    """A sampler that needs only an unbiased gradient."""

    batch_size: Count | None = None
    """How many measurements each gradient uses; all if left out."""
    decay: Annotated[float, Field(strict=True, ge=0, le=1)] = 0.0
    """The step size at step k is step_size * (1 + k / decay_steps) ** -decay."""
    decay_steps: Positive = 100.0


class OptimiserSpec(StochasticGradientSpec):
    """Seeks the most probable latent. The chains are restarts, and the best one's last state is returned."""

    @property
    def burn_in_steps(self) -> int:
        return self.steps - 1 if self.burn_in is None else self.burn_in


class ExactSpec(SamplerSpec):
    """A sampler with an accept step, which needs every measurement at every step."""

    target_acceptance: Annotated[float, Field(strict=True, ge=0.01, le=0.99)] | None = None
    """What a step size left out is tuned for: 0.234 for rwmh, 0.574 for mala, else 0.7."""


class BoundedStep(SamplerSpec):
    max_step: Flag | Positive = False
    """Rejects steps longer than this r; true takes r = sqrt(10 step_size d / beta)."""

    def options(self) -> dict[str, float | None]:
        if isinstance(self.max_step, bool):
            return {**super().options(), "max_step": None if self.max_step else float("inf")}
        return {**super().options(), "max_step": self.max_step}


class AdaptedMass(ExactSpec):
    adapt_mass: Flag | None = None
    """Learns a diagonal mass in the burn-in. Left out, it does unless step_size is given."""


class Trajectory(ExactSpec):
    structural = ("leapfrog_steps",)

    jitter: Share | None = None
    """Each trajectory's step size varies by up to this share: 0.2, or 0 if step_size is given."""


class Underdamped(StochasticGradientSpec):
    friction: Positive | None = None
    """Per unit of time; 0.1 / step_size if left out."""


class Thermostatted(Underdamped):
    thermostat: NonNegative | None = None
    """How fast the friction follows the kinetic energy. Left out, within some tens of steps."""


class RmsProp(StochasticGradientSpec):
    smoothing: Share | None = None
    """The weight of the old mean of squared gradients; 0.95 if left out."""
    damping: Positive | None = None
    """Added to each coordinate's root mean square, as a share of their mean; 0.01 if left out."""


def _algebra(latent: int) -> float:
    """The price, in gradients, of factorising a metric a few times."""
    return 0.5 + (latent / 100) ** 3


def _anchors(latent: int, steps: int) -> float:
    """The price for each step of a run's Gauss-Newton matrices: at most six, of d gradients each."""
    return latent * min(6, steps) / steps


class CsSgld(BoundedStep, StochasticGradientSpec):
    """Langevin dynamics in the latent space (Nguyen, Jagatap and Hegde, Algorithm 1)."""

    name: Literal["cs-sgld"] = "cs-sgld"
    steps: Steps = 120


class Gd(OptimiserSpec):
    """Gradient descent with restarts (Bora et al.); returns the best chain."""

    name: Literal["gd"] = "gd"


class Adam(OptimiserSpec):
    """Adam with restarts (Bora et al.); returns the best chain."""

    per_chain = ("beta1", "beta2", "epsilon")

    name: Literal["adam"] = "adam"
    beta1: Share = 0.9
    """The weight of the old mean of gradients."""
    beta2: Share = 0.999
    """The weight of the old mean of squared gradients."""
    epsilon: Positive = 1e-8
    """Added to the root of that mean."""


class Mala(BoundedStep, ExactSpec):
    """Langevin proposals with a Metropolis-Hastings accept step; exact."""

    per_chain = ("target_acceptance",)

    name: Literal["mala"] = "mala"
    steps: Steps = 500


class Rwmh(AdaptedMass):
    """Random-walk Metropolis, whose step size is the proposal's standard deviation; exact and slow."""

    per_chain = ("target_acceptance", "adapt_mass")

    name: Literal["rwmh"] = "rwmh"
    steps: Steps = 1200
    chains: Chains = 2


class Hmc(Trajectory, AdaptedMass):
    """Hamiltonian Monte Carlo with the leapfrog integrator; exact."""

    per_chain = ("target_acceptance", "adapt_mass", "jitter")

    name: Literal["hmc"] = "hmc"
    steps: Steps = 100
    leapfrog_steps: Annotated[int, Field(strict=True, ge=1, le=128)] = 8
    """Of each step; each costs a gradient."""

    def cost(self, latent: int) -> float:
        return self.leapfrog_steps


class Sghmc(Underdamped):
    """Underdamped Langevin dynamics with a splitting integrator."""

    per_chain = ("friction",)

    name: Literal["sghmc"] = "sghmc"


class Sgnht(Thermostatted):
    """Underdamped Langevin dynamics with a thermostat that absorbs the noise of minibatches."""

    per_chain = ("friction", "thermostat")

    name: Literal["sgnht"] = "sgnht"


class Psgld(RmsProp):
    """Langevin dynamics with an RMSprop preconditioner."""

    per_chain = ("smoothing", "damping")

    name: Literal["psgld"] = "psgld"


class QuasiNewton(StochasticGradientSpec):
    """Langevin dynamics with an L-BFGS preconditioner; a step size of 1 is a Newton step."""

    structural = ("memory",)

    name: Literal["quasi-newton"] = "quasi-newton"
    memory: Annotated[int, Field(strict=True, ge=1, le=64)] = 16
    """How many pairs of a move and its change of gradient are kept."""

    def cost(self, latent: int) -> float:
        return 1 + self.memory / 64


class Rmhmc(Trajectory):
    """Riemannian HMC on a smoothed Gauss-Newton metric; exact."""

    per_chain = ("target_acceptance", "jitter")

    name: Literal["rmhmc"] = "rmhmc"
    steps: Steps = 80
    leapfrog_steps: Annotated[int, Field(strict=True, ge=1, le=32)] = 4
    """Of each step; each costs a gradient and four implicit solves."""

    def cost(self, latent: int) -> float:
        return self.leapfrog_steps * (1 + 4 * _algebra(latent)) + _anchors(latent, self.steps)

    def peak_cost(self, latent: int) -> float:
        return latent + self.cost(latent)


class Sgrhmc(Underdamped):
    """Stochastic-gradient Riemannian HMC on a smoothed Gauss-Newton metric, with its correction term."""

    per_chain = ("friction",)

    name: Literal["sgrhmc"] = "sgrhmc"

    def cost(self, latent: int) -> float:
        return 1 + 2 * _algebra(latent) + _anchors(latent, self.steps)

    def peak_cost(self, latent: int) -> float:
        return latent + self.cost(latent)


class Santa(OptimiserSpec, Thermostatted, RmsProp):
    """Annealed exploration with thermostats and RMSprop, then descent; returns the best chain."""

    per_chain = ("exploration", "friction", "thermostat", "smoothing", "damping")

    name: Literal["santa"] = "santa"
    anneal: Anneal | None = Anneal()
    """Geometric if left out, even where beta is given."""
    exploration: StepNumber | None = None
    """The steps before the noise stops; 70% of them if left out."""

    def options(self) -> dict[str, float | None]:
        exploration = self.steps * 7 // 10 if self.exploration is None else self.exploration
        return {**super().options(), "exploration": exploration}


Specs = CsSgld | Gd | Adam | Mala | Rwmh | Hmc | Sghmc | Sgnht | Psgld | QuasiNewton | Rmhmc | Sgrhmc | Santa
SPECS: dict[str, type[SamplerSpec]] = {spec.model_fields["name"].default: spec for spec in get_args(Specs)}


class AnnealedLangevin(Contract):
    """Annealed Langevin dynamics in image space, with the denoiser's score (Song and Ermon); biased."""

    model_config = ConfigDict(json_schema_extra=_require_name)

    name: Literal["annealed-langevin"] = "annealed-langevin"
    steps: Annotated[Count, Field(description="Noise levels, each one pass of the denoiser.")] = 12
    chains: Annotated[Chains, Field(description="For each image; each gives one draw.")] = 2

    def model_post_init(self, context: Any, /) -> None:
        self.model_fields_set.add("name")


ALL_SPECS: dict[str, type[SamplerSpec | AnnealedLangevin]] = {**SPECS, "annealed-langevin": AnnealedLangevin}


def unnamed(spec: CsSgld) -> CsSgld:
    """Marks settings that came with no name, and so belong to whichever sampler is the model's default."""
    spec.model_fields_set.discard("name")
    return spec


def _named(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, SamplerSpec | AnnealedLangevin):
        return validate(value)
    if not isinstance(value, dict):
        raise InputError('give an object, such as {"name": "sghmc", "steps": 300}')
    if "name" not in value:
        return unnamed(validate({**value, "name": DEFAULT_SAMPLER}))
    if not isinstance(value["name"], str) or value["name"] not in ALL_SPECS:
        raise InputError(f"name must be one of {', '.join(ALL_SPECS)}")
    return validate(value)


AnySampler = Annotated[Specs | AnnealedLangevin, Field(discriminator="name"), WrapValidator(_named)]
