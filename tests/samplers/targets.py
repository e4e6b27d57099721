"""Targets with known answers, and the one way in which draws are compared with them."""

import torch

from genrecon.samplers.parts.core import Point

# A test fails beyond this many standard errors; a negative control must be beyond twice as many.
LIMIT = 4.0


def normal(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1000 + seed))


def standard_errors(values, expected):
    """How far the mean of [chain, draw, ...] is from `expected`, at the worst entry.

    Chains are independent, so the spread of their own means gives the error whatever their autocorrelation.
    """
    means = (values - expected).mean(1)
    return float((means.mean(0) / means.std(0)).abs().max()) * len(means) ** 0.5


def gaussian_error(positions, mean, covariance):
    """In standard errors, over every first and second moment. Each chain may have its own covariance."""
    white = (positions - mean) @ torch.linalg.inv(torch.linalg.cholesky(covariance)).mT
    identity = torch.eye(len(mean), dtype=white.dtype)
    return max(standard_errors(white, 0.0), standard_errors(white[..., None] * white[..., None, :], identity))


class Linear:
    """E = ‖y − W z‖², the loss of a linear generator. With the prior, its target is a correlated Gaussian."""

    beta, prior_weight = 2.0, 1.5

    def __init__(self):
        self.weights = torch.tensor(
            [[1.0, 0.9, 0.0], [0.0, 0.3, 0.6], [0.5, 0.6, -0.4], [0.0, 0.0, 1.0]]
        ).double()
        self.y = torch.tensor([1.0, -0.5, 0.7, 0.2]).double()
        self.hessian = 2 * self.weights.T @ self.weights + self.prior_weight / self.beta * torch.eye(3)
        self.mean = torch.linalg.solve(self.hessian, 2 * self.weights.T @ self.y)
        self.covariance = torch.linalg.inv(self.beta * self.hessian)
        self.settings = {"beta": self.beta, "prior_weight": self.prior_weight}
        self.calls = 0

    def __call__(self, position):
        self.calls += 1
        weights = self.weights.to(position)
        residual = position @ weights.T - self.y.to(position)
        return Point(position, residual.square().sum(1, keepdim=True), 2 * residual @ weights, (residual,))

    def gauss_newton(self, position):
        return (2 * self.weights.T @ self.weights).to(position).expand(len(position), -1, -1)

    def langevin_covariance(self, step_size, preconditioner=None):
        """Of z' = z − η P ∇U + sqrt(2ηP/β) ξ, for each chain: the solution of its Lyapunov equation."""
        h = self.hessian
        inner = h @ h if preconditioner is None else h @ preconditioner @ h
        return torch.linalg.inv(self.beta * (h - step_size[:, :, None] * inner / 2))


class Warped(Linear):
    """The same target, reporting a metric that changes with the position, which must be harmless."""

    def gauss_newton(self, position):
        return super().gauss_newton(position) * (2 * (position[:, :1, None] - self.mean[0]).tanh()).exp()
