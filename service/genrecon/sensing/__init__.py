"""The import path that version 0.1 documents for reading pictures. The code is in `genrecon.files`."""
