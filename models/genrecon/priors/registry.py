"""Finds models: the bundled ones, those in the operator's folders, and Hugging Face repositories."""

import logging
import os
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from genrecon.priors import hub
from genrecon.priors.folder import MANIFEST, Model, load_model, read_hashed, read_manifest
from genrecon.schema.base import InputError
from genrecon.schema.manifest import Manifest

BUNDLED = Path(__file__).parent / "bundled"

log = logging.getLogger(__name__)

Stamp = tuple[tuple[int, ...] | None, ...]


@dataclass
class _Entry:
    """A folder as it was last seen."""

    folder: Path
    files: tuple[str, ...]
    stamp: Stamp
    manifest: Manifest | None = None  # None while the folder is broken
    model: "weakref.ref[Model] | None" = None
    problem: str = ""

    def changed(self) -> bool:
        return _stamp(self.folder, self.files) != self.stamp

    def fail(self, problem: str) -> None:
        log.warning("skipping the model in %s: %s", self.folder, problem)
        self.manifest, self.problem = None, problem


class Registry:
    """Each source is a model folder, a folder of them, or `hf:owner/repo`. A later source wins a name.

    It keeps manifests and no weights. `manifest(name)` and `manifests()` cost nothing, and each carries the
    `hash` of its folder. `load(name, hash)` reads the weights, which stay in memory only while the caller
    holds the `Model`: keep it in a cache keyed by its hash, count `Model.nbytes`, and drop it to evict it.
    """

    def __init__(self, sources: Sequence[str | Path] = ()) -> None:
        self._sources = [BUNDLED, *map(locate, sources)]
        self._entries: dict[Path, _Entry] = {}
        self._named: dict[str, _Entry] = {}
        self.refresh()

    def refresh(self) -> None:
        """Notice models that have come, changed or gone. Only a folder that changed is read again."""
        entries: dict[Path, _Entry] = {}
        named: dict[str, _Entry] = {}
        for source in self._sources:
            here: dict[str, _Entry] = {}
            for folder in _folders(source):
                known = self._entries.get(folder)
                entry = entries[folder] = _read(folder) if known is None or known.changed() else known
                if entry.manifest is None:
                    continue
                name = entry.manifest.name
                if name in here and entry is not known:
                    log.warning("%s and %s both hold a model named %s", here[name].folder, folder, name)
                # A copy made beside a model, such as a backup, does not take its place.
                if name not in here or folder.name == name:
                    here[name] = entry
            named |= here
        self._entries, self._named = entries, named

    def manifests(self) -> list[Manifest]:
        return [entry.manifest for entry in self._named.values() if entry.manifest is not None]

    def folder(self, name: str) -> Path:
        return self._find(name).folder

    def manifest(self, name: str) -> Manifest:
        entry = self._find(name)
        if entry.manifest is None:
            raise InputError(entry.problem)
        return entry.manifest

    def load(self, name: str, hash: str | None = None) -> Model:
        """The model of that name: the same object while anyone holds it, until `refresh` sees it change.

        Give the `hash` of the manifest that a job was accepted for, and no other model is returned.
        """
        if hash and hash != self.manifest(name).hash:
            self.refresh()  # Another worker may have seen the new folder first.
        model = self._load(name)
        if hash and hash != model.hash:
            raise InputError(f"model: {name} was replaced after the job was accepted; submit the job again")
        return model

    def _load(self, name: str) -> Model:
        while True:
            entry = self._find(name)
            if entry.model is not None and (held := entry.model()) is not None:
                return held
            if entry.manifest is None:
                raise InputError(entry.problem)
            try:
                model = load_model(entry.folder)
                if not entry.changed():
                    entry.model = weakref.ref(model)
                    return model
            except InputError as error:
                if not entry.changed():
                    # A lack of memory or a fault of the disk may pass; damage does not.
                    if not isinstance(error.__cause__, MemoryError | OSError):
                        entry.fail(str(error))
                    raise
            # Replaced since it was listed, so what was read may be a mixture of two models.
            self.refresh()

    def _find(self, name: str) -> _Entry:
        if name not in self._named:
            raise InputError(f"model: there is no {name!r}; choose one of {', '.join(self._named)}")
        return self._named[name]


def locate(source: str | Path) -> Path:
    """The folder of a source, downloading it if it is a repository."""
    return hub.fetch(str(source)) if str(source).startswith(hub.PREFIX) else Path(source).expanduser()


def _folders(source: Path) -> Iterator[Path]:
    try:
        inside = sorted(path for path in source.iterdir() if not path.name.startswith("."))
    except OSError:
        return
    # os.path.exists, unlike Path.exists, does not raise for a folder that may not be entered.
    yield from (path for path in (source, *inside) if os.path.exists(path / MANIFEST))  # noqa: PTH110


def _read(folder: Path) -> _Entry:
    entry = _Entry(folder, (MANIFEST,), _stamp(folder, [MANIFEST]))
    try:
        entry.manifest = read_manifest(folder)
    except InputError as error:
        entry.fail(str(error))
        return entry
    entry.files += entry.manifest.files
    entry.stamp += _stamp(folder, entry.manifest.files)
    if None in entry.stamp:
        entry.fail(f"{entry.files[entry.stamp.index(None)]} is missing")
        return entry
    try:
        entry.manifest = read_hashed(folder, entry.manifest)
    except OSError as error:
        entry.fail(str(error))
    return entry


def _stamp(folder: Path, files: Sequence[str]) -> Stamp:
    def one(path: Path) -> tuple[int, ...] | None:
        try:
            status = path.stat()
        except (OSError, ValueError):
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return tuple(one(folder / name) for name in files)
