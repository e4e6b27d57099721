"""How a real image deviates from a generated one: x = G(z) + a · (stationary noise).

The amplitude a follows the generated image (digits err along their strokes), and the noise has a spectrum
(photographs err in coarse luminance). `fit` measures both; a model without them gets a generic pair.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from genrecon.inverse.dct import transform
from genrecon.schema.base import Shape


def blur(images: Tensor, shape: Shape) -> Tensor:
    """3 × 3 means of flat images."""
    return avg_pool2d(images.reshape(-1, *shape), 3, 1, 1, count_include_pad=False).reshape(images.shape)


def widened(spread: Tensor, shape: Shape) -> Tensor:
    """A few chains sample their spread thinly: an edge that moved one way could as well move the other."""
    return spread.lerp(blur(spread, shape), 0.7)


def _features(images: Tensor, shape: Shape) -> Tensor:
    """[images, n, 4]: a constant, greyness, and the local contrast at two scales."""
    planes = images.reshape(-1, *shape)
    down, across = pad(planes.diff(dim=2), (0, 0, 1, 1)).square(), pad(planes.diff(dim=3), (1, 1)).square()
    contrast = (down[:, :, 1:] + down[:, :, :-1] + across[..., 1:] + across[..., :-1]).flatten(1)
    greyness = (1 - images.square()).clamp(min=0)
    return torch.stack([torch.ones_like(images), greyness, contrast, blur(blur(contrast, shape), shape)], 2)


def variance(statistics: dict[str, Tensor], images: Tensor, shape: Shape) -> Tensor:
    """a² for each pixel of the generated `images`."""
    return _features(images, shape) @ statistics["amplitude"]


def draw(statistics: dict[str, Tensor], variances: Tensor, white: Tensor, shape: Shape) -> Tensor:
    """Deviations [images, draws, n] with these variances [images, n], from white noise of that shape."""
    coloured = transform(white.flatten(0, 1) * statistics["spectrum"].sqrt(), shape, inverse=True)
    return variances.sqrt()[:, None] * coloured.view_as(white)


def generic(shape: Shape, model_error: float) -> dict[str, Tensor]:
    channel, down, across = torch.meshgrid([torch.arange(size) / size for size in shape], indexing="ij")
    spectrum = torch.where(channel == 0, 1.0, 0.2) / (0.06 + down.square() + across.square()).square()
    amplitude = model_error * torch.tensor([0.3, 0.5, 0.5, 0.5])
    return {"amplitude": amplitude, "spectrum": (spectrum / spectrum.mean()).flatten()}


def fit(real: Tensor, generated: Tensor, shape: Shape) -> dict[str, Tensor]:
    """The maximum-likelihood amplitude, and the spectrum of what it leaves. Images are flat."""
    residual, features = real - generated, _features(generated, shape).flatten(0, 1)
    # Without a floor, an exactly blank background would forbid anything from ever appearing there.
    squares = residual.square().flatten() + 0.01 * residual.square().mean() + 1e-8
    amplitude = torch.full((features.shape[1],), float(squares.mean()))
    for _ in range(60):
        fitted = features @ amplitude
        amplitude = (
            amplitude
            * ((squares / fitted.square()) @ features / (fitted.reciprocal() @ features + 1e-12)).sqrt()
        )
    spectrum = transform(residual / (features @ amplitude).view_as(residual).sqrt(), shape).square().mean(0)
    spectrum = blur(spectrum / spectrum.mean().clamp(min=1e-12), shape)
    # A handful of images says little, and no frequency may be ruled out.
    share = 1 / (1 + len(real)) ** 1.5
    spectrum = spectrum.lerp(generic(shape, 1.0)["spectrum"], share) + 1 / math.prod(shape)
    return {"amplitude": amplitude, "spectrum": spectrum / spectrum.mean()}
