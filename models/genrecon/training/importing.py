"""Turns a generator that was trained elsewhere into a model."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import torch
from torch import nn

from genrecon.priors.exported import Exported
from genrecon.priors.networks import Dcgan
from genrecon.priors.registry import Registry
from genrecon.schema.base import InputError, Shape
from genrecon.training.adapter import Adapter, Conditioned, Latents
from genrecon.training.calibrate import calibrate
from genrecon.training.checkpoints import read_state
from genrecon.training.checks import (
    Ask,
    BatchNorm,
    Range,
    check_batch_norm,
    check_generator,
    check_weights,
    find_range,
)
from genrecon.training.images import Source, load_images
from genrecon.training.layout import infer_dcgan
from genrecon.training.modules import first_line, frozen_copy
from genrecon.training.publish import Added, Target, publish, stored_denoiser

# About that of a GAN on digits. Too large a value costs a little detail; too small a one makes chains stick.
ASSUMED_ERROR = 0.02
SAMPLE_IMAGES = 128


def import_generator(
    generator: nn.Module,
    name: str,
    *,
    latent: int,
    models_dir: Path | str | None = None,
    shape: Shape | None = None,
    output_range: Range | None = None,
    latents: Latents = "normal",
    condition: torch.Tensor | int | None = None,
    batch_norm: BatchNorm = "auto",
    images: Source | None = None,
    pixel_range: Range | None = None,
    variable: str | None = None,
    model_error: float | None = None,
    denoiser: str | None = None,
    description: str = "",
    origin: str = "",
    replace: bool = False,
    ask: Ask | None = None,
) -> Added:
    """Check `generator` and add it to the operator's models. The module that is passed is left as it is.

    It takes [batch, latent] or [batch, latent, 1, 1], drawn as `latents` says: standard normal, or uniform
    on [-1, 1]. `shape` (C, H, W) is needed if it returns flat images, and `output_range` (black, white) if
    its outputs leave that in doubt. The model error is measured on `images`, which are real ones that it was
    not trained on. `denoiser` names a model of the same kind of images, whose denoiser is copied. A
    conditional generator is called as `generator(latents, conditions)`, with `condition` for each latent.
    """
    target = Target.checked(name, models_dir, replace)
    if latent < 1 or latents not in ("normal", "uniform") or batch_norm not in ("auto", "keep", "measure"):
        raise InputError(
            "give latent above 0, latents normal or uniform, and batch_norm auto, keep or measure"
        )
    if model_error is not None and not (0 < model_error <= 4 and images is None):
        raise InputError("give either sample images, or a model error above 0 and at most 4")

    network = frozen_copy(generator)
    if condition is not None:
        network = Conditioned(network, condition)
    adapter = Adapter(network, latent, latents, shape).eval()
    check_weights(adapter.network)
    notes = [check_batch_norm(adapter, latent, batch_norm)]
    adapter.sample(1)
    outputs = adapter.sample(64)
    adapter.output_range = low, high = find_range(outputs, output_range, ask)
    borrowed = None if denoiser is None else stored_denoiser(Registry([target.models_dir]).load(denoiser))
    if borrowed is not None and adapter.shape[0] not in (1, 3):
        raise InputError(f"a denoiser takes 1 or 3 channels, and the generator makes {adapter.shape[0]}")
    samples = None
    if images is not None:
        channels, *size = adapter.shape
        samples = load_images(
            images,
            size=(size[0], size[1]),
            channels=channels,
            pixel_range=pixel_range,
            variable=variable,
            limit=SAMPLE_IMAGES,
        )

    stored: nn.Module
    archive = None
    if type(adapter.network) is Dcgan and (low, high) == (-1, 1) and latents == "normal":
        stored = adapter.network
        check_generator(stored, latent)
    else:
        # Before, for the clearer message; and after, since the archive is what will run.
        check_generator(adapter, latent)
        archive = adapter.archive()
        stored = Exported(archive)
        check_generator(stored, latent)

    statistics: dict[str, torch.Tensor] = {}
    measured = "The model error was given by hand." if model_error else ""
    if samples is not None:
        model_error, statistics = calibrate(stored, latent, samples.float())
        measured = f"The model error was measured on {len(samples)} images."
    elif model_error is None:
        model_error = ASSUMED_ERROR
        notes.append(
            f"The model error of {ASSUMED_ERROR} is assumed, so the uncertainties are rough."
            " Import it with sample images to measure it."
        )
    return publish(
        target,
        stored,
        archive=archive,
        latent=latent,
        shape=adapter.shape,
        model_error=model_error,
        statistics=statistics,
        denoiser=borrowed,
        description=description,
        origin=[
            f"Imported from {origin or f'a `{type(generator).__name__}` module'}, with {latents} latents and"
            f" outputs from {low:g} to {high:g}. Its training data and licence are those of that source.",
            measured,
            "" if condition is None else f"Its condition is fixed at `{condition}`.",
            f"The denoiser is that of `{denoiser}`." if denoiser else "",
        ],
        notes=[note for note in notes if note],
    )


def import_file(
    path: Path | str,
    name: str,
    *,
    key: str | None = None,
    size: tuple[int, int] | None = None,
    sigmoid: bool = False,
    **options: Any,
) -> Added:
    """`import_generator` for a DCGAN's state dict, or for a `torch.export` archive (`.pt2`)."""
    path = Path(path).expanduser()
    options.setdefault("origin", f"`{path.name}`")
    if path.suffix == ".pt2":
        if key or size or sigmoid:
            raise InputError(
                "--key, --size and --sigmoid are for state dicts; an archive holds its own layout"
            )
        generator, latent = _open_archive(path)
        return import_generator(generator, name, latent=latent, **options)
    network = infer_dcgan(read_state(path, key), size, sigmoid=sigmoid)
    if sigmoid:
        # The network now gives 2 sigmoid(x) - 1.
        low, high = options.get("output_range") or (0, 1)
        options["output_range"] = (2 * low - 1, 2 * high - 1)
    added = import_generator(network, name, latent=network.latent, **options)
    assumed = (
        f"A state dict records no activations, so ReLU and a final {'sigmoid' if sigmoid else 'tanh'} are"
        " assumed. Check that the sample sheet looks like the training images."
    )
    return dataclasses.replace(added, notes=(*added.notes, assumed))


def _open_archive(path: Path) -> tuple[nn.Module, int]:
    try:
        generator = Exported(path.read_bytes())
    except Exception as error:  # torch.export raises many kinds for a file that it cannot open
        raise InputError(
            f"{path} cannot be opened ({first_line(error)}); export it on the CPU, with this version of torch"
        ) from error
    graph: Any = generator.network.graph
    inputs: list[Any] = [
        getattr(node.meta.get("val"), "shape", ()) for node in graph.find_nodes(op="placeholder")
    ]
    if len(inputs) != 1 or len(inputs[0]) < 2 or not all(isinstance(side, int) for side in inputs[0][1:]):
        raise InputError(f"{path} must take one tensor of latents, [batch, d] or [batch, d, 1, 1]")
    if isinstance(inputs[0][0], int):
        raise InputError(
            f"{path} takes batches of exactly {inputs[0][0]}; export it from 2 or more latents,"
            ' with dynamic_shapes=({0: torch.export.Dim("batch")},)'
        )
    return generator, math.prod(inputs[0][1:])
