"""Pydantic's errors in a few plain words."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from genrecon.schema.base import InputError

M = TypeVar("M", bound=BaseModel)


def describe(errors: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's errors as a few phrases of the form `field: cause`."""
    phrases = []
    for error in errors[:4]:
        # Pydantic puts the type of each branch of a union in the path.
        path = [str(part)[:40] for part in error["loc"] if "[" not in str(part)]
        cause = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            cause = "unknown field; see /docs for the fields"
        elif error["type"] == "union_tag_invalid":
            path.append(error["ctx"]["discriminator"].strip("'"))
            cause = f"choose one of {error['ctx']['expected_tags']}"
        phrases.append(f"{'.'.join(path) or 'body'}: {cause}")
    return "; ".join(dict.fromkeys(phrases))


def validated(model: type[M], fields: Mapping[str, Any]) -> M:
    """`model` made of `fields`, or an `InputError` that names what is wrong."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InputError(describe(error.errors(include_url=False, include_input=False))) from None
