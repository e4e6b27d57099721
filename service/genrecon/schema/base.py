"""What every part of the contract shares: the strict base model, number types and the input error."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

# The square of anything below this still fits a float32.
LARGEST = 1e18

Shape = tuple[int, int, int]
Side = Annotated[int, Field(strict=True, ge=1, le=2**16)]
Real = Annotated[float, Field(strict=True, ge=-LARGEST, le=LARGEST)]
Positive = Annotated[float, Field(strict=True, ge=1 / LARGEST, le=LARGEST)]
NonNegative = Annotated[float, Field(strict=True, ge=0, le=LARGEST)]
Flag = Annotated[bool, Field(strict=True)]
ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]


class Contract(BaseModel):
    """Refuses unknown fields, NaN and infinity, and does not change once made."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )


class InputError(ValueError):
    """Input that cannot be used. The message names the field, the cause and the remedy."""
