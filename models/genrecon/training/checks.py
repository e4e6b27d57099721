"""What a stranger's generator must pass before it becomes a model."""

import copy
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.swa_utils import update_bn

from genrecon.schema.base import InputError

BatchNorm = Literal["auto", "keep", "measure"]
Range = tuple[float, float]
Ask = Callable[[str], Range]
"""Is told what the outputs look like, and returns the values of black and white."""

# How far images made with the stored statistics may lie from those made with fresh ones, in units of the
# images' own spread. The bundled generators lie within 0.2.
_STALE = 0.6


def probes(count: int, latent: int) -> Tensor:
    return torch.randn(count, latent, generator=torch.Generator().manual_seed(count))


def measure_batch_norm(generator: nn.Module, latent: int, device: torch.device | None = None) -> None:
    """Find the BatchNorm statistics anew, on standard normal latents."""
    update_bn(probes(512, latent).split(128), generator, device)


def check_weights(generator: nn.Module) -> None:
    for name, value in generator.named_parameters():
        if not value.isfinite().all():
            raise InputError(f"{name} holds NaN or infinity; take a checkpoint from before training diverged")


def check_batch_norm(generator: nn.Module, latent: int, choice: BatchNorm) -> str | None:
    """Give `generator` valid statistics, in place. Returns a note if they had to be measured."""
    layers = [layer for layer in generator.modules() if isinstance(layer, _BatchNorm)]
    if not layers:
        _check_archived_statistics(generator, choice)
        return None
    invalid = [layer for layer in layers if not _valid(layer.running_mean, layer.running_var)]
    if choice == "keep":
        return None
    if invalid or choice == "measure":
        for layer in invalid:
            layer.track_running_stats = True
            layer.running_mean, layer.running_var = (
                torch.zeros(layer.num_features),
                torch.ones(layer.num_features),
            )
            layer.num_batches_tracked = torch.tensor(0)
        measure_batch_norm(generator, latent)
        reason = "The checkpoint had no valid BatchNorm statistics. " if invalid else ""
        return f"{reason}The BatchNorm statistics were measured on latents drawn from the prior."
    latents, fresh = probes(64, latent), copy.deepcopy(generator)
    for module in fresh.modules():
        module.training = isinstance(module, _BatchNorm)
    with torch.no_grad():
        expected = fresh(latents)
        gap = (generator(latents) - expected).square().mean().sqrt() / expected.std()
    if not gap <= _STALE:
        raise InputError(
            "the stored BatchNorm statistics give very different images from those of training mode, as when"
            " they were not updated with the weights; give --batch-norm measure, or keep if they are right"
        )
    return None


def _check_archived_statistics(generator: nn.Module, choice: BatchNorm) -> None:
    """In an archive BatchNorm is no layer that could be measured, but its buffers keep their names."""
    buffers = dict(generator.named_buffers())
    for name, mean in buffers.items():
        if not name.endswith("running_mean") or choice == "keep":
            continue
        if choice == "measure" or not _valid(mean, buffers.get(name.removesuffix("mean") + "var")):
            cause = "cannot be measured in an archive" if choice == "measure" else "are not valid"
            raise InputError(
                f"the BatchNorm statistics {cause}; import the module itself with"
                " genrecon.training.import_generator, which measures them"
            )


def _valid(mean: Tensor | None, variance: Tensor | None) -> bool:
    if mean is None or variance is None:
        return False
    untouched = not mean.any() and (variance == 1).all()
    return bool(
        not untouched and (mean + variance).isfinite().all() and variance.min() >= 0 and variance.any()
    )


def find_range(outputs: Tensor, declared: Range | None, ask: Ask | None) -> Range:
    """The values of black and white in a generator's raw outputs."""
    if not outputs.isfinite().all():
        raise InputError("the generator returns NaN or infinity; its weights are damaged")
    least, most = outputs.min().item(), outputs.max().item()
    seen = f"the generator's outputs run from {least:.3g} to {most:.3g}"
    if declared is None:
        # A tanh that was trained on [0, 1] dips below 0 here and there, so real darkness must be common.
        if least >= -1 and 0.5 < most <= 1 and least < -0.9 and (outputs < -0.5).float().mean() > 0.02:
            return -1, 1
        if 0 <= least < 0.05 and 0.75 < most <= 1:
            return 0, 1
        if ask is None:
            raise InputError(
                f"{seen}; say what black and white were in training with --output-range LOW HIGH"
            )
        declared = ask(seen)
    low, high = declared
    margin = 0.1 * (high - low)
    if not 0 < margin < 1e18:
        raise InputError("give the output range as black, then white, such as -1 1 or 0 1")
    if ((outputs < low - margin) | (outputs > high + margin)).float().mean() > 0.1:
        raise InputError(f"{seen}, far outside the output range {low:g} to {high:g}; check that range")
    return declared


def check_generator(generator: nn.Module, latent: int) -> None:
    """Raise `InputError` unless each image is a differentiable function of its own latent alone."""
    latents = probes(7, latent)
    with torch.no_grad():
        images = generator(latents)
        if not _close(generator(latents), images):
            raise InputError(
                "the generator gives different images for the same latents; fix its noise, and export it in"
                " evaluation mode"
            )
        others = generator(torch.cat([latents[:1], 2 * probes(2, latent)]))
        if not (_close(others[:1], images[:1]) and _close(generator(latents[3:4]), images[3:4])):
            raise InputError(
                "an image depends on the others in its batch, as with BatchNorm in training mode; call"
                " .eval() before exporting, and normalise each image by itself"
            )
    if _close(images, images[:1]):
        raise InputError("the generator gives one image whatever the latents; check its weights and range")
    _check_gradient(generator, latents, images)


def _check_gradient(generator: nn.Module, latents: Tensor, images: Tensor) -> None:
    """Along the gradient, a finite difference must find the slope that autograd claims."""
    weights = probes(len(images), images[0].numel())

    def score(position: Tensor) -> Tensor:
        made: Tensor = generator(position)
        return ((made - images).flatten(1) * weights).sum(1)

    remedy = "remove what stops it, such as detach(), no_grad() or rounding"
    with torch.enable_grad():
        position = latents.clone().requires_grad_()
        try:
            (grad,) = torch.autograd.grad(score(position).sum(), position)
        except RuntimeError as error:
            raise InputError(f"no gradient reaches the latents ({error}); {remedy}") from error
    slope = grad.norm(dim=1, keepdim=True)
    if not slope.isfinite().all() or not slope.median() > 0:
        raise InputError(f"the gradient with respect to the latents is zero or not finite; {remedy}")
    # Half of the step follows the gradient and half is random, to find paths that autograd does not see.
    direction = grad / slope.clamp(min=1e-30) + probes(len(latents) + 1, latents.shape[1])[1:]
    claimed = (grad * direction).sum(1)
    with torch.no_grad():
        # ReLU's kinks spoil a long step and rounding a short one; a right gradient passes at one of these.
        errors = [
            (((score(latents + h * direction) - score(latents - h * direction)) / (2 * h) - claimed).abs())
            .div(slope[:, 0].clamp(min=1e-30))
            .median()
            for h in (1e-2, 1e-3, 1e-4)
        ]
    if not min(errors) < 0.1:
        raise InputError(f"the generator's gradient disagrees with finite differences; {remedy}")


def _close(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= 1e-3)
