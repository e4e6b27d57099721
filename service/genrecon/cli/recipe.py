"""From a command's options to the recipe of a request."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import typer

from genrecon.files.arrays import read_array, read_matrix
from genrecon.operators import array_id
from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError, Shape
from genrecon.schema.faults import validated
from genrecon.schema.request import Recipe
from genrecon.schema.result import Result

Fields = dict[str, Any]


def saved_fields(path: Path) -> Fields:
    """The recipe in a request's .json file or a result's .npz."""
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


def operator_fields(
    kind: str | None, seed: int | None, indices: Path | None, factor: int | None, layout: str | None
) -> Fields:
    given = {
        "kind": kind,
        "seed": seed,
        "indices": _read_indices(indices),
        "factor": factor,
        "layout": layout,
    }
    return {f"sensing.{name}": value for name, value in given.items()}


def _read_indices(path: Path | None) -> list[int] | None:
    if path is None:
        return None
    values = read_array(path, usual=("indices",)).squeeze()
    if values.ndim > 1 or values.dtype == bool or (values != np.round(values)).any():
        raise InputError(f"{path}: give one list of whole numbers; numpy.flatnonzero makes it from a mask")
    if len(np.unique(values)) <= 2 < values.size and values.max() == 1:
        raise InputError(f"{path}: this is a mask of 0 and 1; give its positions (numpy.flatnonzero)")
    return [int(value) for value in values.ravel()]


def merge(fields: Fields, options: Mapping[str, Any], settings: Sequence[str] | None) -> Fields:
    """`fields` overridden by the options that were given, then by each FIELD=VALUE. Names are dotted."""
    changes = {name: value for name, value in options.items() if value is not None}
    for setting in settings or ():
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
        raise InputError("--model: say which model to use, such as mnist-vae; `genrecon models` lists them")
    if not isinstance(fields.setdefault("sensing", {}), dict):
        raise InputError("sensing: set its fields, such as sensing.kind=mask")
    return fields


def complete(
    fields: Fields, shape: Shape, matrix_file: Path | None, variable: str | None
) -> tuple[Recipe, Array | None]:
    """The recipe for a model of this shape, and the user's matrix if there is one."""
    sensing, matrix = fields["sensing"], None
    if matrix_file is not None:
        if sensing.setdefault("kind", "matrix") != "matrix" or "seed" in sensing:
            raise InputError("--matrix is the whole operator; leave out --sensing and --matrix-seed")
        matrix = read_matrix(matrix_file, variable, n=math.prod(shape))
        sensing["id"] = array_id(matrix)
        if matrix_file.suffix.lower() == ".mat" and "layout" not in sensing:
            typer.echo("note: x is taken row by row; for MATLAB's x(:) add --layout column-major", err=True)
    kind = sensing.setdefault("kind", "downsample" if "factor" in sensing else "gaussian")
    if kind in ("gaussian", "bernoulli") and "seed" not in sensing:
        raise InputError("say what A is: --matrix-seed S, --matrix FILE or --sensing KIND")
    return validated(Recipe, fields), matrix
