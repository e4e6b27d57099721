"""Hugging Face repositories, `hf:owner/repo[@revision]`, that hold a model folder or a diffusers pipeline."""

import json
from pathlib import Path

from genrecon.priors.folder import MANIFEST, read_manifest
from genrecon.schema.base import InputError

PREFIX = "hf:"
# The index of a diffusers pipeline, and the parts of one that works on pixels.
PIPELINE = "model_index.json"
PARTS = ("unet", "scheduler")


def download(source: str, patterns: list[str]) -> Path:
    """Those files of a repository, in the Hugging Face cache, which also serves when the hub is away."""
    from huggingface_hub import snapshot_download

    repository, _, revision = source.removeprefix(PREFIX).partition("@")
    try:
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=patterns))
    except Exception as error:  # the library's own errors, and those of its HTTP client
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"cannot fetch {source}; check the name and HF_TOKEN ({reason})") from error


def find_pipeline(source: str) -> Path | None:
    """The folder of `source`, a repository or a path, if it is a diffusers pipeline."""
    remote = source.startswith(PREFIX)
    folder = download(source, [MANIFEST, PIPELINE]) if remote else Path(source).expanduser()
    if (folder / MANIFEST).exists() or not (folder / PIPELINE).exists():
        return None
    try:
        index = dict(json.loads((folder / PIPELINE).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{source} has no readable {PIPELINE}: {error}") from error
    # Checked before the weights are fetched, since a latent pipeline's take gigabytes.
    parts = sorted(name for name, value in index.items() if isinstance(value, list))
    if set(parts) != set(PARTS) or index["unet"] != ["diffusers", "UNet2DModel"]:
        raise InputError(
            f"{source} is made of {', '.join(parts)}; only a pipeline in pixel space, of a UNet2DModel and a"
            " scheduler, can be imported"
        )
    return download(source, ["*.json", "*diffusion_pytorch_model.safetensors"]) if remote else folder


def fetch(source: str) -> Path:
    """The repository's model folder."""
    folder = download(source, [MANIFEST, PIPELINE])
    if not (folder / MANIFEST).exists():
        remedy = "download its checkpoint and import that file"
        if (folder / PIPELINE).exists():
            remedy = f"it is a diffusers pipeline, so run `genrecon models import {source}`"
        raise InputError(f"{source} has no {MANIFEST}; {remedy}")
    folder = download(source, [MANIFEST, "README.md", "samples.png", "*.safetensors"])
    manifest = read_manifest(folder)
    if manifest.runs_code:
        repository = source.removeprefix(PREFIX).partition("@")[0]
        raise InputError(
            f"{source} holds a torch.export archive, which can run code when it is opened; if you trust its"
            f" author, run `hf download {repository} --local-dir FOLDER` and import FOLDER"
        )
    for name in manifest.files:
        if Path(name).is_absolute() or ".." in Path(name).parts or not (folder / name).is_file():
            raise InputError(f"{source} names {name}, which is not a safetensors file of that repository")
    return folder
