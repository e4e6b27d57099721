"""Tables of numbers as people, loggers and spreadsheets write them.

A value that is dropped or added changes m, and with it the whole of a seeded matrix. So what the text leaves
open is passed on, for the operator's m to settle.
"""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from genrecon.files.numerals import VALUE, decimal_mark, may_be_one_number, parse
from genrecon.files.source import Decimal, Unclear
from genrecon.schema.arrays import Array
from genrecon.schema.base import InputError

_COMMENT = re.compile(r"\s*(#(?!N/A|NV|DIV/0|VALUE|WERT|REF|NUM|NAME|NULL|#+\s*$)|%|//|sep=.$)")
_BLANK = re.compile(r"[\s,;|\"]*$")
_STAMP = re.compile(r"\d+([-/])\d+\1\d|\d\d?\.\d\d?\.\d\d|\d+:\d\d")
_AXIS = re.compile(
    r"(time(stamp)?|zeit|date|x_value|index|idx|frame|pattern|unnamed: 0|t(?=\W*[mµun]?s\W*$))"
    r"(\s*[(\[/_].{0,3}s.{0,6})?",
    re.I,
)
_TOTAL = re.compile(r"(total|sum|summe|mean|average|median|std|min|max)\b", re.I)
_TYPOGRAPHY = str.maketrans({"−": "-", "\xa0": " ", "\u202f": " ", "’": "'", "\x1a": None})


class Table(NamedTuple):
    values: Array
    remarks: list[str]
    doubt: tuple[int, str] | None = None
    """The axis whose first entry may not be data, and the message for when nothing settles that."""
    gap: int | None = None
    """The first blank line that may be a missing value."""


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(data: bytes, column: str | None = None, decimal: Decimal | None = None) -> Table:
    """[rows, columns] without headings, labels, times and row numbers; or the one `column`."""
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(data or b" ", user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError("this is not text, and its ending names no other format; save it as CSV or .npy")
    lines = dict(enumerate(re.split(r"\r*\n|\r", text.translate(_TYPOGRAPHY)), 1))
    blank = {number for number, line in lines.items() if _BLANK.match(line) and line != '""'}
    filled = {n: line for n, line in lines.items() if n not in blank and not _COMMENT.match(line)}
    delimiter = _delimiter([line.strip() for line in filled.values()], decimal)
    rows = [_split(line, delimiter, number) for number, line in filled.items()]
    start = _first_data_row(rows)
    heading, rows = rows[start - 1] if start else _Row(0, []), rows[start:]
    if total := next((row for row in rows if _TOTAL.match(row.cells[0])), None):
        raise InputError(f"line {total.line}: {total.cells[0][:40]!r} is not a measurement; delete the line")
    width = max(len(row.cells) for row in rows)
    aligned = len(heading.cells) == width or (len(heading.cells) > width and delimiter != " ")
    names = heading.cells if aligned else []
    kept = _data_columns(rows, names) if column is None else [_chosen(column, names, rows)]
    decimal = decimal or decimal_mark(rows, delimiter)
    values = np.array([[parse(_cell(row, k), decimal, row.line) for k in kept] for row in rows])

    remarks = [f"from line {rows[0].line}"] * (start > 0)
    if left := [repr(names[k][:40]) if names else str(k + 1) for k in range(width) if k not in kept]:
        remarks.append(f"without column {', '.join(left[:8])}")
    # Under a heading, a blank line in a single column may be its first value.
    first = heading.line if start and width == 1 else rows[0].line
    gaps = sorted(number for number in blank if first < number < rows[-1].line)
    spacing = set(np.diff([row.line for row in rows]))
    # Double spacing hides no value, and a row with a time or a number would not be blank.
    harmless = (len(rows) > 2 and len(spacing) == 1 and min(spacing) > 1) or (column is None and left)
    # A title, unlike a heading of one word and a unit, may stand above a further heading.
    doubt = _doubt(rows, kept, headed=bool(names) and not any(re.search(r" [^(\[]", name) for name in names))
    return Table(values, remarks, doubt, gaps[0] if gaps and not harmless else None)


def _delimiter(lines: list[str], decimal: Decimal | None) -> str:
    """Judged by the lines that begin with a number, or else the last, since a title may hold any sign."""
    body = [line for line in lines if VALUE.match(line)] or lines[-1:]
    body = [re.sub(r'"[^"]*"', "quoted", line) for line in body if re.search(r"\d", line)]
    mark = next((mark for mark in ";\t|, " if any(mark in line for line in body)), ";")
    if mark in ";\t|" or not all(may_be_one_number(line.lstrip(",")) for line in body):
        # In "0,5 1,5" the commas are decimal marks.
        spaced = mark == "," and all(re.fullmatch(r"([^\s,]+(,\d\S*)?\s+)+[^\s,]+(,\d\S*)?", b) for b in body)
        return " " if spaced and not any(map(_STAMP.match, body)) else mark
    if decimal or any(re.search(r"^-0,|[, ]0\d|e", line, re.I) for line in body):
        return ";"
    two_headings = mark == "," and re.fullmatch(r"[^\d,]+,[^\d\s,][^,]*", lines[-len(body) - 1 :][0])
    if two_headings or _counts([line.partition(mark)[0] for line in body if not line.startswith(",")], 3):
        return mark
    example = next(line for line in body if mark in line)
    raise Unclear(
        f"{example[:40]!r} may be one number or two; write decimal points and no thousands separators, "
        "with a semicolon between any columns",
        decimal=", or . if it is one number",
    )


def _split(line: str, delimiter: str, number: int) -> _Row:
    if line == '""':
        raise InputError(f"line {number}: the value is missing; every value must be a number")
    try:
        cells = [c.strip() for c in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"line {number} is not a row of a table: {error}") from error
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return _Row(number, cells)


def _cell(row: _Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _counts(cells: Sequence[str], least: int) -> bool:
    """Whether at least so many cells run 0, 1, 2, ... or 1, 2, 3, ..."""
    runs = (all(cell == str(k) for k, cell in enumerate(cells, first)) for first in (0, 1))
    return len(cells) >= least and any(runs)


def _is_word(cell: str) -> bool:
    return cell.replace(" ", "").isalpha() and not VALUE.match(cell)


def _whole(cells: Sequence[str]) -> list[bool]:
    return [cell.lstrip("+-").replace(" ", "").isdigit() for cell in cells]


def _first_data_row(rows: list[_Row]) -> int:
    """Past the titles, a logger's settings and the headings, which pandas writes as 0, 1, 2, ..."""
    starts = [k for k, row in enumerate(rows) if VALUE.match(next(filter(None, row.cells), ""))]
    starts = starts or [k for k, row in enumerate(rows) if any(map(VALUE.match, row.cells))]
    if not starts:
        raise InputError("the file holds no numbers")
    start, width = starts[0], len(rows[starts[0]].cells)
    # A row of the same width with a number in it may be data, so it is never passed over.
    while start and len(above := rows[start - 1].cells) == width and any(map(may_be_one_number, above)):
        start -= 1
    if start and width == 1 and re.search(r"\s-?\d+[.,]\d+$", text := rows[start - 1].cells[0]):
        raise InputError(f"{text[:40]!r} may be a heading or a value; delete the line or its words")
    if start + 1 == len(rows):
        return start
    first, second = rows[start].cells, rows[start + 1].cells
    numbers = first if VALUE.match(first[0]) else first[1:]
    least = 1 if second[0] and not first[0] else 8 if any(_whole(second[1:])) else 3
    return start + _counts(numbers, least)


def _data_columns(rows: list[_Row], names: list[str]) -> list[int]:
    """All but the columns that label, time or number the rows."""
    width = len(rows[0].cells)
    for row in rows:
        if len(row.cells) != width:
            raise Unclear(
                f"line {row.line} has {len(row.cells)} values but line {rows[0].line} has {width}; "
                "give rows of one length, with any notes above them or behind a #",
                variable="with one column's heading or number",
            )
    if unfilled := [name for name in names[width:] if not re.match("comment|note|remark", name, re.I)]:
        raise InputError(f"line {rows[0].line} has no value under {unfilled[-1][:40]!r}; fill or delete it")
    words = [k for k in range(width) if len(rows) > 2 and all(_is_word(row.cells[k]) for row in rows)]
    kept = [k for k in range(width) if k not in words and not (names and _AXIS.fullmatch(names[k]))]
    kept = kept or [width - 1]
    while len(kept) > 1:
        cells = [_cell(row, kept[0]) for row in rows]
        labels = cells != [""] and all(_STAMP.match(cell) or not VALUE.match(cell) for cell in cells)
        whole = [re.sub(r"[.,]0*(e\+00)?$", "", cell) for cell in cells]
        if not (labels or _counts(whole, 3) or (kept[0] == 0 and names[:1] == [""])):
            break
        del kept[0]
    return kept


def _chosen(column: str, names: list[str], rows: list[_Row]) -> int:
    """By its heading, or else by its number from 1."""
    width = max(len(row.cells) for row in rows)
    if names.count(column) == 1:
        return names.index(column)
    if not names and column in rows[0].cells and rows[0].cells[:2] == ["0", "1"]:
        raise InputError(f"line {rows[0].line} may be headings or data; put headings in words above the data")
    if column not in map(str, range(1, width + 1)):
        raise InputError(
            f"no single column is headed {column!r}; the headings are {str(names)[:200]}, "
            f"and the columns' numbers are 1 to {width}"
        )
    return int(column) - 1


def _doubt(rows: list[_Row], kept: list[int], headed: bool) -> tuple[int, str] | None:
    """Whether the table begins with what pandas or a C program would write before the data."""
    (line, first), leading = rows[0], [_cell(row, 0) for row in rows]
    numbered = leading in (["0"], ["0", "1"], ["1", "2"]) and not any(_whole(first[1:]))
    pandas = first == ["0"] and len(set(_whole(leading[1:]))) == 1
    remedy = "delete it unless it is data, or else write a decimal point in it"
    heads = _counts(first, 2) or _counts(first[1:], 2)
    if len(rows) > 1 and (first == [str(len(rows) - 1)] or ((pandas or heads) and not headed)):
        return 0, f"line {line}: {','.join(first)[:40]!r} may be a heading, a count or data; {remedy}"
    if not headed and len(kept) == len(first) > 1 and (numbered or leading == [str(len(first) - 1)]):
        return 1, f"line {line}: the leading {first[0]} may be a row number, a count or data; {remedy}"
    return None
