"""The same functions as in `genrecon.files.pictures`."""

from genrecon.files.pictures import read_picture, write_png

__all__ = ["read_picture", "write_png"]
