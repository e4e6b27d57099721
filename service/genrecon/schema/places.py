"""Where genrecon keeps the operator's files unless told otherwise."""

from pathlib import Path

HOME = Path.home() / ".local" / "share" / "genrecon"
DEFAULT_MODELS_DIR = HOME / "models"
DEFAULT_DOWNLOADS = HOME / "datasets"
MODELS_DIR_VARIABLE = "GENRECON_MODELS_DIR"
