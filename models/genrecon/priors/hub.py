"""Model folders kept as Hugging Face repositories, named `hf:owner/repo` or `hf:owner/repo@revision`."""

from pathlib import Path

from genrecon.priors.folder import MANIFEST, read_manifest
from genrecon.schema.base import InputError

PREFIX = "hf:"


def fetch(source: str) -> Path:
    """The repository's model folder in the Hugging Face cache, which also serves when the hub is away."""
    from huggingface_hub import snapshot_download

    repository, _, revision = source.removeprefix(PREFIX).partition("@")
    patterns = [MANIFEST, "README.md", "samples.png", "*.safetensors"]
    try:
        folder = Path(snapshot_download(repository, revision=revision or None, allow_patterns=patterns))
    except Exception as error:  # the library's own errors, and those of its HTTP client
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"cannot fetch {source}; check the name and HF_TOKEN ({reason})") from error
    if not (folder / MANIFEST).exists():
        raise InputError(f"{source} has no {MANIFEST}; download its checkpoint and import that file")
    manifest = read_manifest(folder)
    if manifest.runs_code:
        raise InputError(
            f"{source} holds a torch.export archive, which can run code when it is opened; if you trust its"
            f" author, run `hf download {repository} --local-dir FOLDER` and import FOLDER"
        )
    for name in manifest.files:
        if Path(name).is_absolute() or ".." in Path(name).parts or not (folder / name).is_file():
            raise InputError(f"{source} names {name}, which is not a safetensors file of that repository")
    return folder
