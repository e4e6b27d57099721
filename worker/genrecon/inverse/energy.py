"""The energy of a batch of latents, each row with its own measurements."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from genrecon.inverse.basis import Projection, widen
from genrecon.priors.generator import Generator
from genrecon.samplers.parts.core import Point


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
        width = self.data.weight.shape[1]
        if width <= dimension:
            pull_back = self.generator(position)[1]
            units = torch.eye(width, device=position.device)
            jacobian = torch.stack(
                [pull_back(self.projection.adjoint(unit.repeat(rows, 1))) for unit in units], 1
            )
        else:
            # A wide difference also smooths over the kinks of a ReLU network.
            nudges = 0.05 * torch.eye(dimension, device=position.device)
            changes = [
                self.generator(position + nudge)[0] - self.generator(position - nudge)[0] for nudge in nudges
            ]
            jacobian = torch.stack([self.projection.forward(change) / 0.1 for change in changes], 2)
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
