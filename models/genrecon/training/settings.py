"""What `genrecon train` can be told, and what it chooses on a CPU and on a GPU."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from genrecon.schema.base import Contract, InputError
from genrecon.schema.faults import validated
from genrecon.schema.manifest import Multipliers

Kind = Literal["vae", "dcgan"]


# A specialised prior is shown its own images alone. Augmentation stays: without it, 25 pictures overfit.
FINE_TUNING = {"width": None, "multipliers": None, "steps": 3000, "rate": 2e-4, "drawn": 0}
# The side of the crops that a corrector learns on, and the denoiser's steps to each of its own.
CORRECTOR_CROP, STEPS_A_CORRECTION = 64, 6


class Options(Contract):
    """Fields that are options of `genrecon train`."""

    @classmethod
    def _of(cls, defaults: Mapping[str, object], given: Mapping[str, object], kind: str) -> Self:
        given = {name: value for name, value in given.items() if value is not None}
        if unused := [_option(name) for name in given if name not in cls.model_fields]:
            raise InputError(f"{kind} has no use for {', '.join(unused)}; see `genrecon train --help`")
        return validated(cls, {**defaults, **given})

    def options(self) -> str:
        """As they are typed."""
        words = []
        for name, value in self:
            if isinstance(value, bool):
                words.append(_option(name if value else f"no-{name}"))
            elif value is not None:
                words += [
                    _option(name),
                    ",".join(map(str, value)) if isinstance(value, tuple) else str(value),
                ]
        return " ".join(words)


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


class Settings(Options):
    """Of a model with a generator. The defaults suit two CPU cores and images of about 32 × 32."""

    kind: Kind = "vae"
    latent: PositiveInt = 32
    width: PositiveInt = 16
    """Channels of the generator's last hidden layer."""
    critic_width: PositiveInt = 16
    """Channels of the first layer of the encoder or the discriminator."""
    steps: PositiveInt = 2500
    batch: int = Field(32, ge=2)
    vae_noise: PositiveFloat = 0.2
    """The standard deviation of a VAE's likelihood on [-1, 1]: lower is sharper, and uses more latents."""
    denoiser_width: PositiveInt = 16
    denoiser_steps: NonNegativeInt = 3600
    """0 makes a model without a denoiser."""
    denoiser_batch: PositiveInt = 16
    flip: bool = False
    """Also train on mirror images."""
    seed: int = Field(0, ge=0, lt=2**63)

    @classmethod
    def choose(cls, *, gpu: bool, channels: int, **given: object) -> Self:
        """The settings that were given (not None), and defaults for the device in place of the rest."""
        chosen: dict[str, object] = {"latent": 32 if channels == 1 else 128}
        if gpu:
            chosen |= {"width": 32, "critic_width": 64, "steps": 20_000, "batch": 128}
            chosen |= {"denoiser_width": 32, "denoiser_steps": 30_000, "denoiser_batch": 128}
        if given.get("kind") == "dcgan":
            chosen["latent"] = 100
        return cls._of(chosen, given, "a generator")


class DenoiserSettings(Options):
    """Of a model that is a denoiser alone. The defaults are the same on any device."""

    kind: Literal["denoiser"] = "denoiser"
    width: PositiveInt | None = 32
    multipliers: Multipliers | None = (1, 2, 4, 6)
    """The layout. None where it is that of the model that training starts from."""
    steps: NonNegativeInt = 36_000
    corrector_steps: NonNegativeInt | None = None
    """0 makes a model without a corrector. Left out, a sixth of `steps` if the crop is large enough."""
    batch: PositiveInt = 12
    crop: int = Field(64, ge=4)
    rate: PositiveFloat = 1.25e-3
    drawn: float = Field(0.2, ge=0, le=1)
    """The share of crops that come from synthetic scenes."""
    augment: bool = True
    seed: int = Field(0, ge=0, lt=2**63)

    @classmethod
    def choose(cls, *, fine_tuning: bool, **given: object) -> Self:
        """The settings that were given (not None), and defaults in place of the rest."""
        if fine_tuning and (given.get("width") or given.get("multipliers")):
            raise InputError("the model of --from fixes the layout; leave out --width and --multipliers")
        chosen = cls._of(FINE_TUNING if fine_tuning else {}, given, "--kind denoiser")
        if not (chosen.steps or fine_tuning):
            raise InputError("--steps 0 keeps the denoiser of --from; give that model, or some steps")
        if chosen.corrector_steps and chosen.crop < CORRECTOR_CROP:
            raise InputError(
                f"a corrector needs a --crop of {CORRECTOR_CROP} or more; give --corrector-steps 0"
            )
        if chosen.corrector_steps is None:
            steps = chosen.steps // STEPS_A_CORRECTION if chosen.crop >= CORRECTOR_CROP else 0
            return chosen.model_copy(update={"corrector_steps": steps})
        return chosen
