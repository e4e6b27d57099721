"""Finds models: the bundled ones and those in the operator's folders."""

import logging
from collections.abc import Sequence
from pathlib import Path

from genrecon.priors.folder import MANIFEST, Model, load_model, read_manifest
from genrecon.schema.base import InputError
from genrecon.schema.manifest import Manifest

BUNDLED = Path(__file__).parent / "bundled"

log = logging.getLogger(__name__)


class Registry:
    """Each source is a model folder or a folder of them. A later source wins a name."""

    def __init__(self, sources: Sequence[str | Path] = ()) -> None:
        self._sources = [BUNDLED, *map(Path, sources)]
        self._found: dict[str, tuple[Path, Manifest]] = {}
        self._loaded: dict[str, Model] = {}
        self.refresh()

    def refresh(self) -> None:
        """Look for models that have appeared."""
        found = {}
        for source in self._sources:
            for file in [*source.glob(MANIFEST), *sorted(source.glob(f"*/{MANIFEST}"))]:
                manifest = read_manifest(file.parent)
                found[manifest.name] = (file.parent, manifest)
        self._found = found

    def manifests(self) -> list[Manifest]:
        return [manifest for _, manifest in self._found.values()]

    def load(self, name: str) -> Model:
        """The model of that name. The same object is returned for as long as its folder is unchanged."""
        if name not in self._found:
            raise InputError(f"model: there is no {name!r}; choose one of {', '.join(self._found)}")
        if name not in self._loaded:
            self._loaded[name] = load_model(self._found[name][0])
        return self._loaded[name]
