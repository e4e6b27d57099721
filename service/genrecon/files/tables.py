"""Tables of numbers as people and spreadsheets write them.

A value that is dropped or misread changes m, and with it the whole matrix, so whatever could be read in two
ways is refused.
"""

import csv
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError

_SPREADSHEET_ERROR = r"#(N/A|DIV/0|VALUE|REF|NUM|NAME|NULL|#)"
_SKIPPED = re.compile(rf"(?!\"\"$)[\s,;|\"]*$|\s*(?!{_SPREADSHEET_ERROR})(#|%|//|sep=.$)")
# A cell that stands for a value, even a broken or missing one, and so is never a heading.
_VALUE = re.compile(rf"\W*\d|\W*(nan|na|n/a|null|none|inf|infinity)\W*$|\W+$|{_SPREADSHEET_ERROR}", re.I)
_PAIR = re.compile(r"[+-]?\d+(,\d+)?(e[+-]?\d+)?", re.I)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_TYPOGRAPHY = str.maketrans({"−": "-", "\xa0": " ", "\x1a": None})


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(data: bytes, column: str | None = None) -> Array:
    """[rows, columns] of CSV or plain text, without its headings and row numbers; or the named column."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError("this is not UTF-8 text; save it as CSV UTF-8, or as .npy") from error
    numbered = enumerate(text.translate(_TYPOGRAPHY).splitlines(), 1)
    lines = [(number, line) for number, line in numbered if not _SKIPPED.match(line)]
    delimiter = _delimiter([line.strip() for _, line in lines])
    rows = [_Row(number, _split(line, delimiter, number)) for number, line in lines]
    start = next((k for k, row in enumerate(rows) if any(map(_VALUE.match, row.cells))), None)
    if start is None:
        raise InputError("the file holds no numbers")
    start += _numbers_the_columns(rows[start:])
    names, rows = rows[start - 1].cells if start else [], rows[start:]
    if column is None and delimiter != " ":
        _check_headings(names, rows[0])
    kept = _data_columns(rows) if column is None else [_named(column, names, rows)]
    return _numbers([_Row(row.line, _pick(row, kept)) for row in rows], delimiter)


def _delimiter(lines: list[str]) -> str:
    """Judged by the lines that begin with a number, or else the last, since a title may hold any sign."""
    body = [line for line in lines if _VALUE.match(line)] or lines[-1:]
    body = [re.sub(r'"[^"]*"', "quoted", line) for line in body if re.search(r"\d", line)]
    for mark in ";\t|":
        if any(mark in line for line in body):
            return mark
    if not any("," in line for line in body):
        return " " if any(" " in line for line in body) else ";"
    if not all(_PAIR.fullmatch(line) for line in body[1:]) or not _PAIR.fullmatch(body[0].lstrip(",")):
        return ","
    if any(re.search(r"^-0,|,0\d|e", line, re.I) for line in body):
        return ";"
    if _counts([line.partition(",")[0] for line in body if not line.startswith(",")]):
        return ","
    example = next(line for line in body if "," in line)
    raise InputError(
        f"{example[:40]!r} may be one number with a decimal comma or two numbers; "
        "write decimal points, or put a semicolon between the columns"
    )


def _split(line: str, delimiter: str, number: int) -> list[str]:
    if line == '""':
        raise InputError(f"line {number}: the value is missing; every value must be a number")
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"line {number} is not a row of a table: {error}") from error
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _counts(cells: Sequence[str]) -> bool:
    """Whether the cells run 0, 1, 2, ... or 1, 2, 3, ..."""
    return len(cells) > 2 and any(all(c == str(k) for k, c in enumerate(cells, first)) for first in (0, 1))


def _whole(cells: list[str]) -> list[str]:
    """Row numbers as `numpy.savetxt` writes them (1.000e+00), as plain digits."""
    try:
        return [f"{float(cell):.17g}" for cell in cells]
    except ValueError:
        return cells


def _numbers_the_columns(rows: list[_Row]) -> bool:
    """Whether the first row is the heading that pandas gives to columns without a name."""
    first = rows[0].cells
    if len(rows) == 1:
        return False
    if first in (["0"], ["0", "1"]) and all(re.search("[.,eE]", row.cells[-1]) for row in rows[1:]):
        raise InputError(
            f"line {rows[0].line}: {','.join(first)!r} may be a heading or data; "
            "delete the line if it is a heading, or write 0.0 for 0"
        )
    return _counts(first) or first in (["", "0"], ["", "0", "1"]) or (not first[0] and _counts(first[1:]))


def _check_headings(names: list[str], first: _Row) -> None:
    if len(names) > len(first.cells):
        raise InputError(
            f"line {first.line} has no value under {names[-1][:40]!r}; fill or delete the column"
        )
    if len(names) == len(first.cells) == 1 and re.search(r"\s-?\d+[.,]\d+$", names[0]):
        raise InputError(f"{names[0][:40]!r} may be a heading or a value; delete the line or its words")


def _data_columns(rows: list[_Row]) -> range:
    """All but the leading columns that are empty, label the rows or number them."""
    width = len(rows[0].cells)
    for row in rows:
        if len(row.cells) != width:
            raise InputError(
                f"line {row.line} has {len(row.cells)} values but line {rows[0].line} has {width}; "
                "give rows of one length, with any notes above them or behind a #"
            )
    first = 0
    while first < width - 1:
        cells = [row.cells[first] for row in rows]
        lone_gap = cells == [""]
        if lone_gap or (any(map(_VALUE.match, cells)) and not _counts(_whole(cells))):
            break
        first += 1
    if first == 0 and len(rows) < 3 < width and _may_number([row.cells for row in rows]):
        raise InputError(
            f"line {rows[0].line}: the leading {rows[0].cells[0]} may be a row number or data; "
            f"delete it if it is a row number, or write it as {rows[0].cells[0]}.0"
        )
    return range(first, width)


def _may_number(rows: list[list[str]]) -> bool:
    """Too few rows to be sure of counting, but their first cells are the only whole numbers."""
    leading = [cells[0] for cells in rows]
    whole = any(cell.lstrip("-").isdigit() for cells in rows for cell in cells[1:])
    return leading in (["0"], ["0", "1"], ["1", "2"]) and not whole


def _named(column: str, names: list[str], rows: list[_Row]) -> int:
    if names.count(column) != 1:
        raise InputError(f"no single column is headed {column!r}; the headings are {str(names)[:200]}")
    for row in rows:
        if len(row.cells) > len(names):
            raise InputError(f"line {row.line} has more values than there are headings; head every column")
    return names.index(column)


def _pick(row: _Row, columns: Sequence[int]) -> list[str]:
    return [row.cells[k] if k < len(row.cells) else "" for k in columns]


def _decimal_mark(rows: list[_Row], delimiter: str) -> str:
    """The mark is known once a single number shows it in a place where no thousands separator can be."""
    for mark in ",." if delimiter == ";" else ",":
        marked = [(row.line, cell) for row in rows for cell in row.cells if mark in cell]
        for _, cell in marked:
            if not _GROUPED[mark].fullmatch(cell):
                return "," if cell.rfind(",") > cell.rfind(".") else "."
        other = "." if mark == "," else ","
        settled = any(other in cell for row in rows for cell in row.cells)
        if marked and not settled and (mark == "," or len(rows[0].cells) > 1):
            line, cell = marked[0]
            raise InputError(
                f"line {line}: the {mark!r} in {cell!r} may mark decimals or thousands; "
                "write the numbers with decimal points, commas between them and no thousands separators"
            )
    return "."


def _numbers(rows: list[_Row], delimiter: str) -> Array:
    decimal = _decimal_mark(rows, delimiter)
    group = "." if decimal == "," else ","

    def number(cell: str, line: int) -> float:
        whole, mark, fraction = cell.partition(decimal)
        try:
            if group in cell and not _GROUPED[group].fullmatch(whole):
                raise ValueError(cell)
            value = float(whole.replace(group, "") + "." + fraction if mark else whole.replace(group, ""))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(
                f"line {line}: {cell[:40]!r} is not a finite real number "
                f"with {decimal!r} as its decimal mark; correct it"
            )
        return value

    return np.array([[number(cell, row.line) for cell in row.cells] for row in rows])
