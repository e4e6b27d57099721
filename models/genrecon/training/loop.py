"""The training loop that all networks share: batches, the learning rate, progress and checkpoints."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from genrecon.priors.learning import set_rates
from genrecon.schema.base import InputError

SAVE_SECONDS = 20.0
REPORT_STEPS = 10
LONGEST_WARM_UP = 300

OnProgress = Callable[[str, int, int, float | None], None]
"""Is told the stage, the steps done, the steps in all and the recent loss."""
Batches = Callable[[int, torch.Generator], Tensor]
"""Draws that many images [count, C, H, W] in [-1, 1], on the generator's device."""


class Task(nn.Module):
    """The networks of one stage, with their optimisers."""

    optimisers: list[torch.optim.Optimizer]

    def step(self, images: Tensor, random: torch.Generator) -> Tensor:
        """Learn from one batch of images in [-1, 1], and return the loss."""
        raise NotImplementedError


def muon(kernels: Sequence[Tensor], rate: float) -> torch.optim.Optimizer:
    """For channels-last kernels. Muon takes only matrices, so it is given views of their memory."""
    matrices = [_as_matrix(kernel.detach()) for kernel in kernels]

    def lend_gradients(*_: object) -> None:
        for matrix, kernel in zip(matrices, kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = _as_matrix(kernel.grad)

    group = {"params": matrices, "peak": rate}
    optimiser = torch.optim.Muon([group], rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    optimiser.register_step_pre_hook(lend_gradients)
    return optimiser


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


def fit(
    stage: str,
    task: Task,
    batches: Batches,
    *,
    steps: int,
    batch: int,
    seed: int,
    folder: Path,
    on_progress: OnProgress,
) -> None:
    """Train `task` in place, going on from the stage's checkpoint in `folder` if there is one."""
    file = folder / f"{stage}.pt"
    device = next(task.parameters()).device
    done = _restore(task, file) if file.exists() else 0
    on_progress(stage, done, steps, None)
    random = torch.Generator(device)
    saved, losses = time.monotonic(), []
    while done < steps:
        # Seeding each step makes a resumed run the same as an unbroken one, with no generator state to keep.
        random.manual_seed((seed * 1_000_003 + done) % 2**63)
        set_rates(task.optimisers, done, steps, min(0.05 * steps, LONGEST_WARM_UP))
        losses.append(task.step(batches(batch, random), random).detach())
        done += 1
        if done % REPORT_STEPS and done < steps:
            continue
        loss, losses = torch.stack(losses).mean().item(), []
        if not math.isfinite(loss):
            raise InputError(f"the {stage} diverged by step {done}; start again with another seed or batch")
        if done == steps or time.monotonic() - saved >= SAVE_SECONDS:
            _save(task, done, file)
            saved = time.monotonic()
        on_progress(stage, done, steps, loss)


def whole_images(images: Tensor, flip: bool, count: int, random: torch.Generator) -> Tensor:
    """`Batches` of a fixed set of images, once the first two arguments are bound."""
    rows = torch.randint(len(images), (count,), generator=random, device=random.device)
    chosen = images[rows.to(images.device)].to(random.device, torch.float32)
    if flip:
        chosen[::2] = chosen[::2].flip(3)
    return chosen.contiguous(memory_format=torch.channels_last)


def _save(task: Task, done: int, file: Path) -> None:
    optimisers = [optimiser.state_dict() for optimiser in task.optimisers]
    partial = file.with_suffix(".partial")
    torch.save({"done": done, "networks": task.state_dict(), "optimisers": optimisers}, partial)
    partial.replace(file)


def _restore(task: Task, file: Path) -> int:
    saved = torch.load(file, map_location="cpu", weights_only=True)
    task.load_state_dict(saved["networks"])
    for optimiser, state in zip(task.optimisers, saved["optimisers"], strict=True):
        optimiser.load_state_dict(state)
    return int(saved["done"])
