"""G(z) on the user's side."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError
from genrecon.schema.places import DEFAULT_MODELS_DIR
from genrecon.schema.result import Result

BATCH = 64


def decode(
    model: str | Result, latents: ArrayLike, sources: Sequence[str | Path] = (DEFAULT_MODELS_DIR,)
) -> Array:
    """The generator's images [..., C, H, W] of latents [..., d]. It runs here, and loads torch.

    For a model's name they are in [0, 1]. For a result they are in its `pixel_range`, and from the very
    model that made it. The model must be bundled or in `sources`: folders, or `hf:owner/repo`.
    """
    import torch

    from genrecon.priors.registry import Registry

    resolved = model.summary.resolved if isinstance(model, Result) else None
    loaded = Registry(sources).load(resolved.request.model if resolved else str(model))
    if resolved and resolved.model_hash != loaded.hash:
        raise InputError(f"model: the {loaded.manifest.name} here is not the one that made this result")
    (shape, latent, _), generator = loaded.manifest.generated, loaded.generator
    assert generator is not None
    z = np.array(latents, np.float32, ndmin=1)
    if z.shape[-1] != latent or not z.size:
        raise InputError(f"latents: the shape is {list(z.shape)}; give [..., {latent}]")
    with torch.no_grad():
        images = torch.cat([generator(part) for part in torch.from_numpy(z).reshape(-1, latent).split(BATCH)])
    low, high = (resolved and resolved.request.pixel_range) or (0, 1)
    return np.asarray(low + (high - low) * (images.numpy() + 1) / 2).reshape(*z.shape[:-1], *shape)
