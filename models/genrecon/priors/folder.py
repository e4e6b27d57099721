"""A model folder: `manifest.json`, the weights that it names, and a card in `README.md`."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from safetensors.torch import load
from torch import Tensor, nn

from genrecon.priors.exported import Exported
from genrecon.priors.networks import Corrector, Dcgan, Denoiser
from genrecon.schema.base import InputError
from genrecon.schema.faults import validated
from genrecon.schema.manifest import FORMAT, FORMATS, DcganSpec, DenoiserSpec, Manifest

MANIFEST = "manifest.json"
N = TypeVar("N", bound=nn.Module)


@dataclass(frozen=True, eq=False)
class Model:
    """A model on the CPU, in single precision and evaluation mode."""

    manifest: Manifest
    generator: nn.Module | None  # [batch, latent] -> [batch, C, H, W] in [-1, 1]
    denoiser: nn.Module | None = None  # as it is stored; call it through `denoiser.load_denoiser`
    statistics: dict[str, Tensor] = field(default_factory=dict)
    corrector: Corrector | None = None

    @property
    def hash(self) -> str:
        return self.manifest.hash

    @property
    def nbytes(self) -> int:
        """The host memory that it holds."""
        networks = [
            network for network in (self.generator, self.denoiser, self.corrector) if network is not None
        ]
        archives = [network.archive for network in networks if isinstance(network, Exported)]
        statistics = sum(tensor.nbytes for tensor in self.statistics.values())
        return sum(map(weight_bytes, networks)) + sum(map(len, archives)) + statistics


def weight_bytes(network: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in (*network.parameters(), *network.buffers()))


def read_manifest(folder: Path) -> Manifest:
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} has no readable {MANIFEST}: {error}") from error
    version = fields.get("format") if isinstance(fields, dict) else None
    if version not in FORMATS:
        newer = isinstance(version, int) and version > FORMAT
        remedy = "upgrade genrecon" if newer else "make it with `genrecon models import`"
        raise InputError(f"{folder} has format {version!r} but this genrecon reads up to {FORMAT}; {remedy}")
    try:
        return validated(Manifest, fields)
    except InputError as error:
        raise InputError(f"{folder / MANIFEST} is not valid: {error}") from error


def read_hashed(folder: Path, manifest: Manifest) -> Manifest:
    """`manifest` with the hash that `load_model` would find, without holding the weights."""

    def pieces() -> Iterator[bytes]:
        for name in dict.fromkeys(manifest.files):
            with (folder / name).open("rb") as file:
                while piece := file.read(1 << 20):
                    yield piece

    return _hashed(manifest, pieces())


def _hashed(manifest: Manifest, contents: Iterable[bytes]) -> Manifest:
    # Results name their model by its hash, so a folder of format 1 is hashed with that format's fields.
    later: dict[str, Any] = {"denoiser": {"kind", "multipliers", "channels"}, "corrector": True}
    fields = manifest.model_dump_json(exclude={"hash": True, **(later if manifest.format == 1 else {})})
    hasher = hashlib.sha256(fields.encode())
    for content in contents:
        hasher.update(content)
    return manifest.model_copy(update={"hash": hasher.hexdigest()[:16]})


def load_model(folder: Path) -> Model:
    manifest = read_manifest(folder)
    try:
        # Read whole, not mapped: a file that is overwritten later must not change a model in use.
        return _assemble(manifest, {name: (folder / name).read_bytes() for name in manifest.files})
    except Exception as error:  # torch.export and safetensors raise many kinds for a damaged file
        reason = " ".join(str(error).split())[:400]
        raise InputError(f"model: {manifest.name} cannot be loaded ({reason}); install it again") from error


def _assemble(manifest: Manifest, files: Mapping[str, bytes]) -> Model:
    generator: nn.Module | None = None
    if isinstance(manifest.generator, DcganSpec):
        shape, latent, _ = manifest.generated
        generator = _fill(Dcgan(latent, manifest.generator.layers, shape), files[manifest.generator.file])
    elif manifest.generator is not None:
        generator = Exported(files[manifest.generator.file])
    denoiser: nn.Module | None = None
    corrector = None
    if isinstance(spec := manifest.denoiser, DenoiserSpec):
        denoiser = _fill(Denoiser(spec.width, manifest.channels, spec.multipliers), files[spec.file])
        if manifest.corrector is not None:
            corrector = _fill(
                Corrector(spec.width, manifest.channels, spec.multipliers), files[manifest.corrector]
            )
    elif spec is not None:
        denoiser = Exported(files[spec.file])
    statistics = {} if manifest.statistics is None else load(files[manifest.statistics])
    return Model(_hashed(manifest, files.values()), generator, denoiser, statistics, corrector)


def _fill(network: N, weights: bytes) -> N:
    state = load(weights)
    for key, value in state.items():
        if not value.isfinite().all():
            raise ValueError(f"{key} holds NaN or infinity")
    network.load_state_dict(state)
    return network.eval().requires_grad_(False)


def check_vacant(folder: Path, *, replace: bool) -> None:
    """Raise `InputError` unless a model may be written to `folder`."""
    if not os.path.lexists(folder):
        return
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} exists and is not a model; choose another name, or move it away")
    if not replace:
        raise InputError(f"{folder} already holds a model; choose another name, or give --replace")


def write_model(folder: Path, manifest: Manifest, files: Mapping[str, bytes], *, replace: bool) -> Manifest:
    """Write so that a reader finds the whole model, or none of it. Returns the manifest with its hash."""
    check_vacant(folder, replace=replace)
    # The registry passes over names that begin with a dot.
    new, old = (folder.with_name(f".{role}-{secrets.token_hex(6)}") for role in ("new", "old"))
    try:
        new.mkdir(parents=True)
        text = manifest.model_dump_json(indent=2, exclude={"hash"}, exclude_none=True) + "\n"
        for name, content in {**files, MANIFEST: text.encode()}.items():
            with (new / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        manifest = load_model(new).manifest
        if replace and folder.exists():
            folder.rename(old)
        # Fails if another writer got there first, since a folder with files in it cannot be renamed over.
        new.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from error
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(new, ignore_errors=True)
    if old.is_symlink():
        old.unlink()
    shutil.rmtree(old, ignore_errors=True)
    return manifest
