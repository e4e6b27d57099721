"""The last step of importing and of training: the model's folder, with its card and sample sheet."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors.torch import save
from torch import Tensor, nn

from genrecon.files.pictures import write_png
from genrecon.priors.exported import Exported
from genrecon.priors.folder import Model, check_vacant, load_model, write_model
from genrecon.priors.networks import Dcgan, Denoiser
from genrecon.priors.registry import Registry, locate
from genrecon.schema.base import InputError, ModelName, Shape
from genrecon.schema.faults import validated
from genrecon.schema.manifest import AnyDenoiserSpec, DcganSpec, DenoiserSpec, ExportedSpec, Manifest
from genrecon.schema.places import DEFAULT_MODELS_DIR, MODELS_DIR_VARIABLE

CARD = "README.md"
SHEET = "samples.png"
STATISTICS = "statistics.safetensors"
CORRECTOR = "corrector.safetensors"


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

    @classmethod
    def checked(cls, name: str, models_dir: Path | str | None, replace: bool) -> "Target":
        """With no `models_dir`, in the folder that the command line would use."""
        target = cls(
            name, Path(models_dir or os.environ.get(MODELS_DIR_VARIABLE) or DEFAULT_MODELS_DIR), replace
        )
        target.check()
        return target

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


class StoredDenoiser(NamedTuple):
    spec: AnyDenoiserSpec
    content: bytes


def stored_unet(network: Denoiser) -> StoredDenoiser:
    width, channels = network.width, network.enter.in_channels
    spec = validated(DenoiserSpec, {"width": width, "multipliers": network.multipliers, "channels": channels})
    return StoredDenoiser(spec, _pack(network.state_dict()))


def stored_denoiser(model: Model) -> StoredDenoiser:
    """The denoiser of `model`, for another model to hold."""
    if isinstance(model.denoiser, Denoiser):
        return stored_unet(model.denoiser)
    if model.manifest.denoiser is None or not isinstance(model.denoiser, Exported):
        raise InputError(f"{model.manifest.name} has no denoiser; name another model, or none")
    return StoredDenoiser(
        model.manifest.denoiser.model_copy(update={"file": "denoiser.pt2"}), model.denoiser.archive
    )


def publish_denoiser(
    target: Target,
    denoiser: StoredDenoiser,
    *,
    description: str,
    origin: Sequence[str],
    notes: Sequence[str] = (),
    corrector: nn.Module | None = None,
) -> Added:
    """Write a model that has no generator. `origin` holds the card's paragraphs."""
    more = {} if corrector is None else {CORRECTOR: _pack(corrector.state_dict())}
    manifest = Manifest(
        name=target.name,
        description=description,
        denoiser=denoiser.spec,
        corrector=CORRECTOR if more else None,
    )
    return _write(target, manifest, {denoiser.spec.file: denoiser.content, **more}, origin, notes)


def publish(
    target: Target,
    generator: nn.Module,
    *,
    archive: bytes | None = None,
    latent: int,
    shape: Shape,
    model_error: float,
    statistics: Mapping[str, Tensor],
    denoiser: StoredDenoiser | None,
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
        denoiser=None if denoiser is None else denoiser.spec,
        model_error=model_error,
        statistics=STATISTICS if statistics else None,
    )
    if denoiser is not None:
        files[denoiser.spec.file] = denoiser.content
    if statistics:
        files[STATISTICS] = _pack(statistics)
    files[SHEET] = _sheet(generator, latent)
    return _write(target, manifest, files, origin, notes)


def _write(
    target: Target, manifest: Manifest, files: dict[str, bytes], origin: Sequence[str], notes: Sequence[str]
) -> Added:
    files = files | {CARD: _card(manifest, origin, notes).encode()}
    written = write_model(target.folder, manifest, files, replace=target.replace)
    return Added(written, target.folder, tuple(notes))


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
    for part in ("corrector", "statistics"):
        if fields[part] is not None:
            fields[part] = take(fields[part], part)
    written = write_model(target.folder, Manifest.model_validate(fields), files, replace=replace)
    return Added(written, target.folder)


def _pack(tensors: Mapping[str, Tensor]) -> bytes:
    return save({key: value.detach().cpu().contiguous() for key, value in tensors.items()})


def _sheet(generator: nn.Module, latent: int) -> bytes:
    latents = torch.randn(32, latent, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        images = generator(latents).numpy()
    return write_png(images, (-1, 1), columns=8, zoom=max(1, 96 // max(images.shape[2:])))


def summary(manifest: Manifest) -> str:
    if manifest.generator is None:
        return f"a {'grey' if manifest.channels == 1 else 'colour'} denoiser for images of any size"
    shape, latent, model_error = manifest.generated
    return f"{' × '.join(map(str, shape))}, {latent} latents, model error {model_error:.2g}"


def _card(manifest: Manifest, origin: Sequence[str], notes: Sequence[str]) -> str:
    holds = [f"It is {summary(manifest)}, with no generator."]
    if manifest.generator is not None:
        holds = [
            f"A generator ({summary(manifest)}), with {'a' if manifest.denoiser else 'no'} denoiser."
            " The model error is a per-pixel variance on [-1, 1].",
            f"![Images drawn from the generator]({SHEET})",
        ]
    paragraphs = [
        f"# {manifest.name}",
        manifest.description,
        *holds,
        "## Where it comes from",
        *origin,
        *notes,
        "## What it is not for",
        "Images unlike those that it was trained on: from few measurements it makes them look like its own."
        " Detail that the measurements do not determine is the model's guess, and is no evidence.",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"
