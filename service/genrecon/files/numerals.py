"""Numbers as different countries write them: 1500.5, 1.500,5 and 1 500,5."""

import math
import re
from collections.abc import Iterable

from genrecon.files.source import Decimal, Unclear
from genrecon.schema.base import InputError

# A cell that stands for a value, even a broken or missing one, and so is never a heading.
VALUE = re.compile(r"\W*\d|\W*(nan|na|n/a|null|none|inf|infinity)\W*$|\W+$|#[A-Z]", re.I)

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORM = r"[+-]?(?=.?\d)(\d*|[1-9]\d{{0,2}}([{}' ])\d{{3}}(\2\d{{3}})*)((?!\2)[{}]\d*)?([ed][+-]?\d+)?"
_NUMBER = {
    ".": re.compile(_FORM.format(",", "."), re.I),
    ",": re.compile(_FORM.format(".", ","), re.I),
}
_PLAIN = {".": str.maketrans("dD", "ee", ",' "), ",": str.maketrans("dD,", "ee.", ".' ")}


def may_be_one_number(text: str) -> bool:
    return any(form.fullmatch(text) for form in _NUMBER.values())


def decimal_mark(rows: Iterable[tuple[int, list[str]]], delimiter: str) -> Decimal:
    """The mark is known once a single number shows it in a place where no thousands separator can be."""
    undecided = []
    for line, cells in rows:
        for cell in cells:
            if _THOUSANDS.fullmatch(cell):
                if delimiter != "," or "," in cell:
                    undecided.append((line, cell))
            elif ("." in cell or "," in cell) and may_be_one_number(cell):
                return "." if _NUMBER["."].fullmatch(cell) else ","
    if undecided:
        line, cell = undecided[0]
        raise Unclear(
            f"line {line}: the {cell[-4]!r} in {cell!r} may mark decimals or thousands; "
            "write no thousands separators, and more or fewer than three decimals",
            decimal=". or , to name the decimal mark",
        )
    return "."


def parse(cell: str, decimal: Decimal, line: int) -> float:
    if not (
        _NUMBER[decimal].fullmatch(cell) and math.isfinite(value := float(cell.translate(_PLAIN[decimal])))
    ):
        raise InputError(
            f"line {line}: {cell[:40]!r} is not a finite real number with {decimal!r} as its decimal mark; "
            "correct it"
        )
    return value
