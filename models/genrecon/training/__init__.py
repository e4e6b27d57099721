"""Makes model folders, by importing a network or by training one."""

from genrecon.training.checkpoints import load_weights
from genrecon.training.denoisers.importing import import_denoiser
from genrecon.training.importing import import_file, import_generator

__all__ = ["import_denoiser", "import_file", "import_generator", "load_weights"]
