"""The fields of a request, from saved files and a command's options. Arrays are still file names."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from genrecon.cli.request_options import FIELDS
from genrecon.files.operator_files import Fields
from genrecon.schema.base import InputError
from genrecon.schema.result import Result


def saved_fields(path: Path) -> Fields:
    """The fields in a request's .json file or a result's .npz."""
    try:
        data = path.read_bytes()
        if path.suffix.lower() == ".npz":
            return Result.from_npz(data).summary.resolved.request.model_dump(mode="json", exclude_none=True)
        return {name: value for name, value in json.loads(data).items() if name != "measurements"}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception as error:  # NumPy's, zipfile's and json's readers raise many kinds.
        raise InputError(f"{path}: not a request's .json or a result's .npz ({error})") from error


def fields_beside(measurements: Path) -> Fields:
    """A .json file of measurements may be a whole request."""
    try:
        fields = saved_fields(measurements) if measurements.suffix.lower() == ".json" else {}
    except InputError:
        return {}
    return fields if "sensing" in fields else {}


def merge(fields: Fields, options: Mapping[str, Any]) -> Fields:
    """`fields` overridden by the command's options that were given, then by each --set FIELD=VALUE."""
    changes = {
        field: _parsed(name, options[name]) for name, field in FIELDS.items() if options.get(name) is not None
    }
    for setting in options["settings"] or ():
        name, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: write FIELD=VALUE, such as sampler.beta=1")
        try:
            changes[name] = json.loads(text)
        except ValueError:
            changes[name] = text
    for part, tag in [("sensing", "kind"), ("sampler", "name")]:
        # The saved fields of one operator or sampler mean nothing to another.
        saved = fields.get(part)
        if (
            isinstance(saved, dict)
            and changes.get(f"{part}.{tag}") not in (None, saved.get(tag))
            and tag in saved
        ):
            del fields[part]
    for name, value in changes.items():
        *parents, last = name.split(".")
        place = fields
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        place[last] = value
    if not isinstance(fields.get("model"), str):
        raise InputError("--model: say which model to use, such as natural; `genrecon models` lists them")
    if not isinstance(fields.setdefault("sensing", {}), dict):
        raise InputError("sensing: set its fields, such as sensing.kind=mask")
    return fields


def _parsed(option: str, value: Any) -> Any:
    if option in ("gain", "offset") and value != "auto":
        try:
            return float(value)
        except ValueError:
            raise InputError(f"--{option}: give a number or auto, not {value!r}") from None
    if option not in ("shape", "block"):
        return value
    sides = re.split(r"[\s,xX×]+", value.strip("[]() "))
    if not all(map(str.isdecimal, sides)) or len(sides) not in ((2, 3) if option == "shape" else (1, 2)):
        example = "1 256 256, or 256 256 if grey" if option == "shape" else "33, or 16 32"
        raise InputError(f"--{option}: give whole numbers such as {example}, not {value!r}")
    numbers = [int(side) for side in sides]
    return [1, *numbers][-3:] if option == "shape" else numbers[0] if len(numbers) == 1 else numbers
