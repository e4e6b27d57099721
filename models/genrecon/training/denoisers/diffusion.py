"""The U-Net of a diffusers pipeline in pixel space, as a denoiser."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from genrecon.priors.hub import PARTS
from genrecon.schema.base import InputError
from genrecon.training.checks import check_weights
from genrecon.training.denoisers.adapter import Signature
from genrecon.training.denoisers.importing import add_denoiser, trial_images
from genrecon.training.images import Source
from genrecon.training.modules import first_line, frozen_copy
from genrecon.training.publish import Added, Target


class DiffusionDenoiser(nn.Module):
    """The estimate of x from x + σ ε, by a network trained on √ᾱ x + √(1 − ᾱ) ε (Ho, Jain and Abbeel, 2020).

    The two differ by the factor √ᾱ at the timestep where σ² = (1 − ᾱ) / ᾱ, which is interpolated in log σ.
    """

    log_sigmas: Tensor

    def __init__(self, unet: nn.Module, alphas_cumprod: Tensor, prediction: str) -> None:
        super().__init__()
        self.unet, self.prediction = unet, prediction
        # A schedule may end in pure noise.
        alphas = alphas_cumprod.double().clamp(min=1e-12)
        self.register_buffer("log_sigmas", ((1 / alphas - 1).log() / 2).float())

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        passed = (sigma.log()[:, None] - self.log_sigmas[:-1]) / self.log_sigmas.diff().clamp(min=1e-9)
        timestep = passed.clamp(0, 1).sum(1)
        sigma = sigma[:, None, None, None]
        signal = (1 + sigma * sigma).rsqrt()
        # A network that learned its variance returns that in further channels.
        made: Tensor = self.unet(signal * noisy, timestep).sample[:, : noisy.shape[1]].float()
        if self.prediction == "epsilon":
            return noisy - sigma * made
        return signal * (signal * noisy - sigma * made) if self.prediction == "v_prediction" else made


def import_pipeline(
    folder: Path,
    target: Target,
    *,
    origin: str,
    description: str = "",
    images: Source | None = None,
    **reading: Any,
) -> Added:
    """Add the pipeline in `folder` as a model. Workers run it without diffusers."""
    target.check()
    network, config = _open(folder, origin)
    side = config.sample_size
    size = (side, side) if isinstance(side, int) else (side[0], side[1])
    clean = trial_images(Signature(config.in_channels, size, 1), images, **reading)
    # Attention and group normalisation see the whole image, so it is held to the size that it learned.
    return add_denoiser(
        network,
        target,
        clean,
        fixed=True,
        description=description or f"The diffusion model {origin}",
        origin=f"Imported from the diffusers pipeline `{origin}`.",
    )


def _open(folder: Path, origin: str) -> tuple[nn.Module, Any]:
    try:
        from diffusers import DDPMScheduler, UNet2DModel
    except ImportError as error:
        raise InputError(
            f"{origin} is a diffusers pipeline; install genrecon[diffusers] to import it"
        ) from error
    # Early pipelines keep the files of both parts beside the index.
    unet_folder, schedule_folder = (folder / part if (folder / part).is_dir() else folder for part in PARTS)
    try:
        unet = UNet2DModel.from_pretrained(unet_folder, use_safetensors=True, low_cpu_mem_usage=False)
        schedule = json.loads((schedule_folder / DDPMScheduler.config_name).read_bytes())
        scheduler = DDPMScheduler.from_config(schedule)
    except Exception as error:  # diffusers raises many kinds
        raise InputError(
            f"{origin} cannot be opened ({first_line(error)}); its weights must be in safetensors"
        ) from error
    config, prediction = unet.config, scheduler.config.prediction_type
    needs = {
        "a schedule of betas, as DDPM has": "beta_schedule" in schedule,
        "a prediction of the noise, the image or v": prediction in ("epsilon", "sample", "v_prediction"),
        "positional timesteps": config.time_embedding_type == "positional",
        "no class label": unet.class_embedding is None,
        "1 or 3 channels": config.in_channels in (1, 3),
        "a sample_size": config.sample_size is not None,
    }
    if unmet := [need for need, met in needs.items() if not met]:
        raise InputError(
            f"{origin} cannot be imported, which needs {' and '.join(unmet)}; wrap its network to take noisy"
            " images and sigma, and call import_denoiser"
        )
    check_weights(unet)
    return frozen_copy(DiffusionDenoiser(unet, scheduler.alphas_cumprod, prediction)), config
