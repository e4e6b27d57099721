"""Turns a denoiser that was trained elsewhere into a model."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from genrecon.priors.denoiser import mirrored
from genrecon.priors.exported import Exported
from genrecon.priors.generator import fast_dtype
from genrecon.priors.networks import centre
from genrecon.schema.base import InputError
from genrecon.schema.faults import validated
from genrecon.schema.manifest import ExportedDenoiserSpec, Sides
from genrecon.training.checks import Range, check_weights
from genrecon.training.denoisers import geometry, levels
from genrecon.training.denoisers.adapter import Convention, DenoiserAdapter, Signature, find_signature
from genrecon.training.drawings import drawing
from genrecon.training.images import Source, load_pictures
from genrecon.training.modules import export, frozen_copy
from genrecon.training.publish import Added, StoredDenoiser, Target, publish_denoiser

TEST_IMAGES = 4
# A solver starts at a high noise level and ends at a low one, so it needs at least these.
_NEEDED = (0.04, 0.6)


@torch.no_grad()
def import_denoiser(
    denoiser: nn.Module,
    name: str,
    *,
    models_dir: Path | str | None = None,
    network_range: Range = (0, 1),
    sigma: Literal["std", "variance"] = "std",
    sigma_scale: float = 1,
    returns: Literal["image", "noise"] = "image",
    channels: int | None = None,
    size: tuple[int, int] | None = None,
    images: Source | None = None,
    pixel_range: Range | None = None,
    variable: str | None = None,
    description: str = "",
    origin: str = "",
    replace: bool = False,
) -> Added:
    """Check `denoiser` and add it to the operator's models. The module that is passed is left as it is.

    It is called as `denoiser(noisy, level)`, or as `denoiser(noisy)` if it is blind. `noisy` is
    [batch, C, H, W] with black and white at `network_range`. `level` is `sigma_scale` times the noise's
    standard deviation or variance in those units. The defaults are deepinv's convention. `size` (H, W) is
    for a network of one size. It is tested on drawn scenes, or on a few of `images`.
    """
    target = Target.checked(name, models_dir, replace)
    black, white = network_range
    if not (black < white and sigma_scale > 0 and channels in (None, 1, 3)):
        raise InputError("give network_range as black, then white; sigma_scale above 0; and channels 1 or 3")
    if sigma not in ("std", "variance") or returns not in ("image", "noise"):
        raise InputError("give sigma as std or variance, and returns as image or noise")
    network = frozen_copy(denoiser)
    check_weights(network)
    signature = find_signature(network, channels, size and (size[0], size[1]))
    clean = trial_images(signature, images, pixel_range=pixel_range, variable=variable)
    adapter = DenoiserAdapter(network, signature, Convention((black, white), sigma, sigma_scale, returns))
    levels.check_repeatable(adapter, clean)
    blind = levels.is_blind(adapter, clean)
    levels.check_convention(adapter, clean, blind)
    adapter = levels.with_scaling(adapter, clean, blind)
    source = origin or f"a `{type(denoiser).__name__}` module"
    takes = "no noise level" if blind else f"the noise's {sigma} times {sigma_scale:g}"
    story = f"Imported from {source}, which takes images from {black:g} to {white:g} and {takes}."
    if adapter.levels != (0, float("inf")):
        low, high = adapter.levels
        story += f" Images are scaled so that it meets only noise of {low:.2g} to {high:.2g} on [-1, 1]."
    return add_denoiser(adapter, target, clean, fixed=size is not None, description=description, origin=story)


def trial_images(signature: Signature, images: Source | None, **reading: Any) -> Tensor:
    """[TEST_IMAGES, C, H, W] on [-1, 1], at the size of `signature` and the scale that the pictures have."""
    if images is None:
        random = np.random.default_rng(0)
        pictures = [torch.from_numpy(drawing(random))[: signature.channels] for _ in range(TEST_IMAGES)]
    else:
        pictures = load_pictures(images, channels=signature.channels, limit=TEST_IMAGES, **reading)
    crops = []
    for index in range(TEST_IMAGES):
        picture = mirrored(pictures[index % len(pictures)][None], signature.size)[0]
        rows, columns = map(centre, picture.shape[1:], signature.size)
        crops.append(picture[:, rows, columns] / 127.5 - 1)
    return torch.stack(crops)


@torch.no_grad()
def add_denoiser(
    network: nn.Module, target: Target, clean: Tensor, *, fixed: bool, description: str, origin: str
) -> Added:
    """Archive a denoiser of the stored convention, measure the archive on `clean`, and write the model."""
    stored, sides = _archived(network, clean, fixed)
    levels.check_repeatable(stored, clean)
    gained = levels.gains(stored, clean, levels.LEVELS)
    low, high = levels.working_range(gained)
    has_bfloat16 = fast_dtype(torch.device("cpu")) == torch.bfloat16
    fields = {
        "channels": clean.shape[1],
        "min_sigma": low,
        "max_sigma": high,
        "sides": sides,
        "margin": geometry.find_margin(stored, sides, clean),
        "bytes_per_pixel": geometry.bytes_per_pixel(stored, clean),
        "bfloat16": has_bfloat16 and levels.bears_bfloat16(stored, clean, gained),
    }
    works = f"It works on noise of standard deviation {low:g} to {high:g} on [-1, 1]."
    notes = []
    if low > _NEEDED[0] or high < _NEEDED[1]:
        notes.append(
            f"Noise of {low:g} to {high:g} is a narrow range, so expect poorer images than from `natural`."
        )
    if sides.fixed:
        notes.append(
            "It takes only {} × {} pixels; larger images are denoised in tiles.".format(*sides.fixed)
        )
    return publish_denoiser(
        target,
        StoredDenoiser(validated(ExportedDenoiserSpec, fields), stored.archive),
        description=description,
        origin=[f"{origin} Its training data and licence are those of that source.", works],
        notes=notes,
    )


def _archived(network: nn.Module, clean: Tensor, fixed: bool) -> tuple[Exported, Sides]:
    _, channels, height, width = clean.shape
    free, sigma = torch.export.Dim.AUTO, torch.full((2,), 0.1)
    if not fixed and geometry.takes(network, channels, (height, 2 * width)):
        # With equal sides, the trace would take them to be equal always.
        example = torch.zeros(2, channels, height, 2 * width)
        stored = Exported(export(network, (example, sigma), ({0: free, 2: free, 3: free}, {0: free})))
        if sides := geometry.find_sides(stored, network, channels, height):
            return stored, sides
    stored = Exported(export(network, (torch.zeros_like(clean[:2]), sigma), ({0: free}, {0: free})))
    if not geometry.takes(stored, channels, (height, width), network):
        raise InputError("the network's torch.export archive differs from it; let it take any batch size")
    return stored, Sides(fixed=(height, width))
