"""What users run today: total variation, deepinv's CSGM, and the paper's update as a plain PyTorch loop."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from genrecon.priors.folder import Model
from genrecon.schema.base import Shape


def chambolle_pock(
    image: Tensor, proximal: Callable[[Tensor], Tensor], primal: float, dual: float
) -> Iterator[Tensor]:
    """Iterates for isotropic total variation plus a data term, with a `proximal` step on flat images."""
    ahead, down, across = image, torch.zeros_like(image), torch.zeros_like(image)
    while True:
        down = down + dual * pad(ahead.diff(dim=2), (0, 0, 0, 1))
        across = across + dual * pad(ahead.diff(dim=3), (0, 1))
        length = (down.square() + across.square()).sum(1, keepdim=True).sqrt().clamp(min=1)
        down, across = down / length, across / length
        divergence = pad(down, (0, 0, 1, 0)).diff(dim=2) + pad(across, (1, 0)).diff(dim=3)
        new = proximal((image + primal * divergence).flatten(1)).view_as(image)
        image, ahead = new, 2 * new - image
        yield image


def total_variation(matrix: Tensor, y: Tensor, shape: Shape, steps: int = 600) -> Tensor:
    """The flat images of least isotropic total variation with A x = y, clipped to [0, 1]."""
    matrix, y = matrix.float(), y.float()
    inverse = torch.linalg.pinv(matrix.double()).float()
    iterates = chambolle_pock(
        (y @ inverse.T).view(-1, *shape), lambda x: x + (y - x @ matrix.T) @ inverse.T, 0.02, 6.0
    )
    return next(islice(iterates, steps - 1, None)).flatten(1).clamp(0, 1)


class _Backbone(nn.Module):
    """Our generator as deepinv wants it: [batch, nz, 1, 1] to images in [-1, 1]."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.nz = model.generator, model.manifest.latent

    def forward(self, latents: Tensor, *_: object) -> Tensor:
        return self.network(latents.flatten(1))


def deepinv_csgm(model: Model, matrix: Tensor, images: Tensor, early_stop: bool = True) -> Tensor:
    """deepinv's CSGMGenerator on images in [0, 1]. It takes them one at a time, in the generator's range."""
    import deepinv

    physics = deepinv.physics.CompressedSensing(len(matrix), model.manifest.shape, device=matrix.device)
    physics._A.copy_(matrix)
    backbone = _Backbone(model).to(matrix.device)
    solver = deepinv.models.CSGMGenerator(backbone, **({} if early_stop else {"inf_tol": 0})).eval()
    found = [solver(physics(2 * image[None] - 1), physics).detach() for image in images]
    return (torch.cat(found) + 1) / 2


def plain_loop(
    network: nn.Module, matrix: Tensor, y: Tensor, latents: Tensor, steps: int, step_size: float, beta: float
) -> Tensor:
    """Update 3.2, batched, in float32 with autograd. The weights are frozen, as a careful user has them."""
    for _ in range(steps):
        latents = latents.detach().requires_grad_()
        loss = (y - network(latents).flatten(1) @ matrix.T).square().sum()
        (grad,) = torch.autograd.grad(loss, latents)
        latents = latents - step_size * grad + math.sqrt(2 * step_size / beta) * torch.randn_like(latents)
    return latents.detach()
