"""Makes model folders, by importing a generator or by training one."""

from genrecon.training.checkpoints import load_weights
from genrecon.training.importing import import_file, import_generator

__all__ = ["import_file", "import_generator", "load_weights"]
