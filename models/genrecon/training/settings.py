"""What `genrecon train` can be told, and what it chooses on a CPU and on a GPU."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from genrecon.schema.base import Contract
from genrecon.schema.faults import validated

Kind = Literal["vae", "dcgan"]


class Settings(Contract):
    """The defaults suit two CPU cores and images of about 32 × 32."""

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
        given = {name: value for name, value in given.items() if value is not None}
        chosen: dict[str, object] = {"latent": 32 if channels == 1 else 128}
        if gpu:
            chosen |= {"width": 32, "critic_width": 64, "steps": 20_000, "batch": 128}
            chosen |= {"denoiser_width": 32, "denoiser_steps": 30_000, "denoiser_batch": 128}
        if given.get("kind") == "dcgan":
            chosen["latent"] = 100
        return validated(cls, chosen | given)

    def options(self) -> str:
        """As options of `genrecon train`."""
        values = {f"--{name.replace('_', '-')}": value for name, value in self if value is not False}
        return " ".join(option if value is True else f"{option} {value}" for option, value in values.items())
