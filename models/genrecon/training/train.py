"""From images to a complete model: the generator, the denoiser, and how far real images lie from it."""

from functools import partial

import torch
from torch import Tensor

from genrecon.schema.base import InputError
from genrecon.training.calibrate import calibrate
from genrecon.training.loop import OnProgress, fit, whole_images
from genrecon.training.publish import Added, Target, publish, stored_unet
from genrecon.training.settings import Settings
from genrecon.training.tasks import Adversarial, Denoising, Variational
from genrecon.training.workspace import digest, workspace

FEWEST_IMAGES = 20
HELD_OUT = 192


def train(
    images: Tensor,
    target: Target,
    settings: Settings,
    *,
    device: torch.device,
    data: str = "",
    description: str = "",
    restart: bool = False,
    on_progress: OnProgress = lambda *_: None,
) -> Added:
    """Train on [N, C, H, W] in [-1, 1]. Called again after an interruption, it goes on where it stopped."""
    target.check()
    if len(images) < FEWEST_IMAGES:
        raise InputError(
            f"there are {len(images)} images; training needs {FEWEST_IMAGES}, and likes thousands"
        )
    if bool((images.amin(0) == images.amax(0)).all()):
        raise InputError("all the images are the same; check the data and its pixel range")
    shape = (images.shape[1], images.shape[2], images.shape[3])
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(settings.seed))
    count = min(HELD_OUT, max(8, len(images) // 10))
    held_out, seen = images[order[:count]].float(), _keep_near(images[order[count:]], device)

    inputs = {"images": f"{list(images.shape)} {digest([images])}", **settings.model_dump()}
    with workspace(target, inputs, restart) as folder:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            generating = (Variational if settings.kind == "vae" else Adversarial)(settings, shape, device)
            denoising = Denoising(settings, shape, device)
        batches = partial(whole_images, seen, settings.flip)
        run = partial(fit, batches=batches, seed=settings.seed, folder=folder, on_progress=on_progress)
        run("generator", generating, steps=settings.steps, batch=settings.batch)
        denoiser = None
        if settings.denoiser_steps:
            run("denoiser", denoising, steps=settings.denoiser_steps, batch=settings.denoiser_batch)
            denoiser = stored_unet(denoising.denoiser)
        generator = generating.result().cpu().eval().requires_grad_(False)
        on_progress("model error", 0, 1, None)

        model_error, statistics = calibrate(generator, settings.latent, held_out)
        on_progress("model error", 1, 1, None)
        source = f" of `{data}`" if data else ""
        kind = "VAE" if settings.kind == "vae" else "DCGAN"
        return publish(
            target,
            generator,
            latent=settings.latent,
            shape=shape,
            model_error=model_error,
            statistics=statistics,
            denoiser=denoiser,
            description=description or f"A {kind} of {data or 'images'}",
            origin=[
                f"`genrecon train` made it from {len(seen):,} images{source}, and measured"
                f" the model error on {count} others. The options were:",
                f"```\n{settings.options()}\n```",
            ],
        )


def _keep_near(images: Tensor, device: torch.device) -> Tensor:
    """On the GPU if they leave most of it free."""
    if device.type == "cuda" and images.nbytes < torch.cuda.mem_get_info(device)[0] // 4:
        return images.to(device)
    return images
