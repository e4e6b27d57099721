"""Options that several commands share. Each is also a `GENRECON_*` variable."""

from pathlib import Path
from typing import Annotated

import typer

from genrecon.schema.places import DEFAULT_MODELS_DIR as DEFAULT_MODELS_DIR
from genrecon.schema.places import HOME, MODELS_DIR_VARIABLE

DEFAULT_DATA_DIR = HOME / "data"
DEFAULT_PORT = 8000
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"

Url = Annotated[str | None, typer.Option("--url", envvar="GENRECON_URL", help="Of a genrecon server.")]
ApiKey = Annotated[
    str | None, typer.Option("--api-key", envvar="GENRECON_API_KEY", help="Your key, if the server has keys.")
]
Device = Annotated[str, typer.Option("--device", envvar="GENRECON_DEVICE", help="auto, cpu, cuda or cuda:N.")]
ModelsDir = Annotated[
    Path, typer.Option("--models-dir", envvar=MODELS_DIR_VARIABLE, help="The folder of your own models.")
]
