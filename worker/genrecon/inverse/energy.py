"""The energy of a batch of latents, each row with its own measurements."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.inverse.basis import Projection, widen
from genrecon.priors.generator import Generator
from genrecon.samplers.parts.core import Point

# Of the finite differences: a step so wide that it smooths over a ReLU network's kinks, and a pass's rows.
NUDGE, NUDGED_ROWS = 0.1, 64


class Data(NamedTuple):
    """[rows, width] each, with zeros past a row's rank."""

    target: Tensor
    weight: Tensor  # E = Σ weight * residual²
    loss_weight: Tensor  # the same for the paper's F, in units of `Observed.unit` squared

    def widened(self, width: int) -> "Data":
        return Data(*(widen(tensor, width) for tensor in self))


@dataclass(frozen=True)
class Misfit:
    """E(z) = Σ weight * (B G(z) − target)². A point's extras are its image and its loss."""

    generator: Generator
    projection: Projection
    data: Data

    def __call__(self, position: Tensor, /) -> Point:
        image, pull_back = self.generator(position)
        residual = self.projection.forward(image) - self.data.target
        weighted = residual * self.data.weight
        energy = (weighted * residual).sum(1, keepdim=True)
        loss = (residual.square() * self.data.loss_weight).sum(1, keepdim=True)
        return Point(position, energy, pull_back(self.projection.adjoint(2 * weighted)), (image, loss))

    def gauss_newton(self, position: Tensor, /) -> Tensor:
        """2 JᵀWJ, by a pull-back for each measurement or, if that is fewer, a difference for each latent."""
        rows, dimension = position.shape
        width, (image, pull_back) = self.data.weight.shape[1], self.generator(position)
        if width <= dimension:
            units = torch.eye(width, device=position.device)
            jacobian = torch.stack(
                [pull_back(self.projection.adjoint(unit.repeat(rows, 1))) for unit in units], 1
            )
        else:
            nudges, columns = NUDGE * torch.eye(dimension, device=position.device)[:, None], list[Tensor]()
            for some in nudges.split(max(1, NUDGED_ROWS // rows)):
                images = self.generator((position + some).flatten(0, 1))[0].view(len(some), rows, -1)
                columns += map(self.projection.forward, (images - image) / NUDGE)
            jacobian = torch.stack(columns, 2)
        return 2 * jacobian.mT @ (self.data.weight[:, :, None] * jacobian)

    def on_minibatch(self, rank: Tensor, size: Tensor, normal: Tensor) -> "Misfit":
        """An unbiased estimate from `size` of each row's `rank` coordinates, at a random cyclic offset."""
        index = torch.arange(self.data.weight.shape[1], device=rank.device)
        inside = (index + (torch.special.ndtr(normal) * rank).floor()) % rank < size
        return Misfit(
            self.generator,
            self.projection,
            self.data._replace(weight=self.data.weight * inside * (rank / size)),
        )
