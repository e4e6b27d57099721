"""The last step of importing and of training: the model's folder, with its card and sample sheet."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors.torch import save
from torch import Tensor, nn

from genrecon.files.pictures import write_png
from genrecon.priors.folder import check_vacant, load_model, write_model
from genrecon.priors.networks import Dcgan, Denoiser
from genrecon.priors.registry import Registry, locate
from genrecon.schema.base import InputError, ModelName, Shape
from genrecon.schema.manifest import DcganSpec, DenoiserSpec, ExportedSpec, Manifest

CARD = "README.md"
SHEET = "samples.png"
STATISTICS = "statistics.safetensors"


@dataclass(frozen=True)
class Added:
    """A model that was written, and what its owner should know about it."""

    manifest: Manifest
    folder: Path
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Target:
    """Where a model will go."""

    name: str
    models_dir: Path
    replace: bool = False

    @property
    def folder(self) -> Path:
        return self.models_dir.expanduser() / self.name

    def check(self) -> None:
        """Raise `InputError` now, rather than after the work, if the model could not be written."""
        try:
            TypeAdapter(ModelName).validate_python(self.name)
        except ValidationError:
            raise InputError(
                f"{self.name!r} cannot name a model; give --name, of up to 64 letters, digits and . _ -"
            ) from None
        parent = self.folder.parent
        try:
            parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot make {parent}: {error.strerror}; choose another --models-dir"
            ) from error
        if not os.access(parent, os.W_OK):
            raise InputError(f"cannot write to {parent}; choose another --models-dir")
        check_vacant(self.folder, replace=self.replace)
        if not self.replace and any(found.name == self.name for found in Registry([parent]).manifests()):
            raise InputError(f"there is a model named {self.name}; choose another name, or give --replace")


def publish(
    target: Target,
    generator: nn.Module,
    *,
    archive: bytes | None = None,
    latent: int,
    shape: Shape,
    model_error: float,
    statistics: Mapping[str, Tensor],
    denoiser: Denoiser | None,
    description: str,
    origin: Sequence[str],
    notes: Sequence[str] = (),
) -> Added:
    """Write a `Dcgan`, or another generator with its `archive`. `origin` holds the card's paragraphs."""
    spec: DcganSpec | ExportedSpec
    if archive is None:
        assert isinstance(generator, Dcgan)
        spec = DcganSpec(layers=generator.layers)
        files = {spec.file: _pack(generator.state_dict())}
    else:
        spec = ExportedSpec()
        files = {spec.file: archive}
    manifest = Manifest(
        name=target.name,
        description=description,
        shape=shape,
        latent=latent,
        generator=spec,
        denoiser=None if denoiser is None else DenoiserSpec(width=denoiser.enter.out_channels),
        model_error=model_error,
        statistics=STATISTICS if statistics else None,
    )
    if denoiser is not None and manifest.denoiser is not None:
        files[manifest.denoiser.file] = _pack(denoiser.state_dict())
    if statistics:
        files[STATISTICS] = _pack(statistics)
    files[SHEET] = _sheet(generator, manifest)
    files[CARD] = _card(manifest, origin, notes).encode()
    write_model(target.folder, manifest, files, replace=target.replace)
    return Added(manifest, target.folder, tuple(notes))


def copy_model(source: str | Path, name: str | None, models_dir: Path, *, replace: bool = False) -> Added:
    """Install a finished model, from its folder or from `hf:owner/repo`, with every file that it needs."""
    folder = locate(source)
    manifest = load_model(folder).manifest
    target = Target(name or manifest.name, models_dir, replace)
    target.check()
    files = {extra: (folder / extra).read_bytes() for extra in (CARD, SHEET) if (folder / extra).is_file()}

    def take(old: str, stem: str) -> str:
        new = stem + Path(old).suffix
        files[new] = (folder / old).read_bytes()
        return new

    fields: dict[str, Any] = manifest.model_dump() | {"name": target.name}
    for part in ("generator", "denoiser"):
        if fields[part] is not None:
            fields[part]["file"] = take(fields[part]["file"], part)
    if manifest.statistics is not None:
        fields["statistics"] = take(manifest.statistics, "statistics")
    manifest = Manifest.model_validate(fields)
    write_model(target.folder, manifest, files, replace=replace)
    return Added(manifest, target.folder)


def _pack(tensors: Mapping[str, Tensor]) -> bytes:
    return save({key: value.detach().cpu().contiguous() for key, value in tensors.items()})


def _sheet(generator: nn.Module, manifest: Manifest) -> bytes:
    latents = torch.randn(32, manifest.latent, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        images = generator(latents).numpy()
    return write_png(images, (-1, 1), columns=8, zoom=max(1, 96 // max(manifest.shape[1:])))


def _card(manifest: Manifest, origin: Sequence[str], notes: Sequence[str]) -> str:
    denoiser = (
        "no denoiser" if manifest.denoiser is None else f"a denoiser of width {manifest.denoiser.width}"
    )
    paragraphs = [
        f"# {manifest.name}",
        manifest.description,
        f"Images of {' × '.join(map(str, manifest.shape))} from {manifest.latent} latents, with {denoiser}."
        f" The model error is {manifest.model_error:.2g} (per-pixel variance on [-1, 1]).",
        f"![Images drawn from the generator]({SHEET})",
        "## Where it comes from",
        *origin,
        *notes,
        "## What it is not for",
        "Images unlike those that the generator was trained on: from few measurements it makes them look like"
        " its own. Detail that the measurements do not determine is the model's guess, and is no evidence.",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"
