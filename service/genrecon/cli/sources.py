"""The files that a command's arguments and options name."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from genrecon.files.operator_files import OPTIONS, Fields, OperatorFiles
from genrecon.files.source import COMMAND_LINE, Source


def source_of(text: str | Path, options: Mapping[str, Any], option: str | None = None) -> Source:
    """FILE, or FILE:NAME for one array or column of it. A file whose own name has a colon wins."""
    found = re.fullmatch(r"(.+?\.\w+):(.+)", str(text))
    path, name = (Path(found[1]), found[2]) if found and not Path(text).exists() else (Path(text), None)
    naming = "--variable " if option is None else f"{option} {path}:".lstrip()
    hints = COMMAND_LINE | {"variable": naming}
    return Source(path, name, options.get("decimal"), options=hints)


def operator_files(fields: Fields, options: Mapping[str, Any]) -> OperatorFiles:
    """Where a field of `sensing` takes an array, any text but an id, a count or `auto` names a file."""
    sources = {}
    for field, option in OPTIONS.items():
        value = fields["sensing"].get(field)
        if isinstance(value, str) and not re.fullmatch(r"auto|[0-9a-f]{64}|[1-9]\d{0,4}", value):
            sources[field] = source_of(value, options, option)
    if "id" in sources and options["matrix_variable"] is not None:
        sources["id"] = replace(sources["id"], variable=options["matrix_variable"])
    return OperatorFiles(fields, sources, _say)


def _say(line: str) -> None:
    typer.echo(line, err=line.startswith("note:"))
