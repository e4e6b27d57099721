"""From pictures of any size to a model that is a denoiser alone, from nothing or from another model's."""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from genrecon.priors.denoiser import own_denoiser
from genrecon.priors.folder import Model
from genrecon.priors.generator import fast_dtype
from genrecon.priors.networks import Corrector, Denoiser
from genrecon.schema.base import InputError
from genrecon.training import drawings
from genrecon.training.correcting import HIGHEST_RATE, Correcting
from genrecon.training.crops import Crops
from genrecon.training.loop import OnProgress, fit
from genrecon.training.publish import Added, Target, publish_denoiser, stored_unet
from genrecon.training.settings import DenoiserSettings
from genrecon.training.tasks import PatchDenoising
from genrecon.training.workspace import digest, workspace


def trainable(base: Model) -> Denoiser:
    """A copy of the denoiser of `base`, to go on training."""
    if not isinstance(base.denoiser, Denoiser):
        raise InputError(f"{base.manifest.name} has no denoiser of genrecon's own design; start from natural")
    return copy.deepcopy(base.denoiser)


def train_denoiser(
    pictures: Sequence[Tensor],
    target: Target,
    settings: DenoiserSettings,
    *,
    device: torch.device,
    base: Model | None = None,
    data: str = "",
    description: str = "",
    restart: bool = False,
    on_progress: OnProgress = lambda *_: None,
) -> Added:
    """Train on crops of uint8 pictures [C, H, W]. After an interruption, it goes on where it stopped."""
    target.check()
    _check(pictures, settings)
    colours = max(map(len, pictures))
    if base is None:
        assert settings.width is not None and settings.multipliers is not None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            network = Denoiser(settings.width, colours, settings.multipliers)
    else:
        network = trainable(base)
    channels = network.enter.in_channels
    if colours > channels:
        raise InputError("the denoiser to start from is grey, and the pictures are not; give --grey")
    inputs = {"images": f"{len(pictures)} {digest(pictures)}", "from": base and base.hash}
    with workspace(target, inputs | settings.model_dump(mode="json"), restart) as folder:
        crops = Crops(
            [picture.contiguous().expand(channels, -1, -1) for picture in pictures],
            settings.crop,
            drawn=settings.drawn,
            augment=settings.augment,
            seed=settings.seed,
            device=device,
        )
        stage = partial(fit, batch=settings.batch, seed=settings.seed, folder=folder, on_progress=on_progress)
        task = PatchDenoising(network, settings.rate, device, grey=colours == 1)
        stage("denoiser", task, crops, steps=settings.steps)
        corrector = None
        if settings.corrector_steps:
            corrector = _first_corrector(network, base, settings.seed)
            denoiser = own_denoiser(network, device, fast_dtype(device))
            correcting = Correcting(
                corrector, denoiser, min(settings.rate, HIGHEST_RATE), device, settings.seed
            )
            stage("corrector", correcting, crops, steps=settings.corrector_steps)
        source = f" in `{data}`" if data else ""
        start = "from nothing"
        if base is not None:
            start = f"starting from `{base.manifest.name}` ({base.hash}), whose data's terms also apply"
        return publish_denoiser(
            target,
            stored_unet(network),
            description=description or f"A denoiser of {data or 'images'}",
            origin=[
                f"`genrecon train` made it of {len(pictures):,} pictures{source}, {start}, with:",
                f"```\n{settings.options()}\n```",
            ],
            corrector=corrector,
        )


def _first_corrector(denoiser: Denoiser, base: Model | None, seed: int) -> Corrector:
    if base is not None and isinstance(base.corrector, Corrector):
        return copy.deepcopy(base.corrector)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Corrector.starting_from(denoiser)


def _check(pictures: Sequence[Tensor], settings: DenoiserSettings) -> None:
    sides = [min(picture.shape[1:]) for picture in pictures]
    if small := sum(side < settings.crop for side in sides):
        raise InputError(
            f"{small} of the {len(sides)} pictures are smaller than the crop of {settings.crop} pixels;"
            f" remove them, or give --crop {min(sides)}"
        )
    if settings.drawn and settings.crop > drawings.SIDE:
        raise InputError(
            f"drawn scenes have {drawings.SIDE} pixels a side; give a smaller --crop, or --drawn 0"
        )
    if all(picture.min() == picture.max() for picture in pictures):
        raise InputError("all the pictures are blank; check the data and its pixel range")
