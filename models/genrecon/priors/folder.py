"""A model folder: `manifest.json`, the weights that it names, and a card in `README.md`."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors.torch import load_file
from torch import Tensor, nn

from genrecon.priors.networks import Dcgan, Denoiser
from genrecon.schema.base import InputError
from genrecon.schema.manifest import DcganSpec, Manifest

MANIFEST = "manifest.json"


@dataclass(frozen=True, eq=False)
class Model:
    """A model on the CPU, in single precision and evaluation mode."""

    manifest: Manifest
    generator: nn.Module  # [batch, latent] -> [batch, C, H, W] in [-1, 1]
    denoiser: Denoiser | None = None
    statistics: dict[str, Tensor] = field(default_factory=dict)
    hash: str = ""


def read_manifest(folder: Path) -> Manifest:
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(fields, dict) and fields.get("format", 1) != 1:
            raise InputError(f"{folder} has format {fields['format']}; upgrade genrecon to open it")
        return Manifest.model_validate(fields)
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, ValidationError) as error:
        raise InputError(f"{folder} is not a model folder: {error}") from error


def load_model(folder: Path) -> Model:
    manifest = read_manifest(folder)
    files = [manifest.generator.file]
    generator: nn.Module
    if isinstance(manifest.generator, DcganSpec):
        generator = _fill(
            Dcgan(manifest.latent, manifest.generator.layers, manifest.shape), folder / files[0]
        )
    else:
        generator = torch.export.load(folder / files[0]).module().requires_grad_(False)
    denoiser = None
    if manifest.denoiser is not None:
        files.append(manifest.denoiser.file)
        denoiser = Denoiser(manifest.denoiser.width, manifest.shape[0])
        _fill(denoiser, folder / files[-1])
    statistics = {}
    if manifest.statistics is not None:
        files.append(manifest.statistics)
        statistics = load_file(folder / files[-1])
    hasher = hashlib.sha256()
    for name in (MANIFEST, *files):
        hasher.update((folder / name).read_bytes())
    return Model(manifest, generator, denoiser, statistics, hasher.hexdigest()[:16])


def _fill(network: nn.Module, file: Path) -> nn.Module:
    network.load_state_dict(load_file(file))
    return network.eval().requires_grad_(False)
