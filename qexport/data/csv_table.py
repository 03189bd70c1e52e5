"""CSV files of numbers, as spreadsheets and scripts write them."""

import csv
import re
from pathlib import Path

import numpy as np

from qexport.errors import QexportError
from qexport.ir.arrays import Array

_LABEL_COLUMNS = ("label", "labels")
_GROUPED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_Rows = list[tuple[int, list[str]]]


def read_csv(path: Path) -> dict[str, Array]:
    """A sample per row as `x`, and a column called "label" as `labels`."""
    rows = _rows(path.read_text(encoding="utf-8-sig"))
    start = next((i for i, (_, cells) in enumerate(rows) if not _is_heading(cells)), len(rows))
    if start == len(rows):
        raise QexportError("no line holds only numbers")
    if _is_column_numbers(*rows[start]) and not start:
        start += 1
    header, rows = (
        [cell.lower().removeprefix("# ") for cell in rows[start - 1][1]] if start else [],
        rows[start:],
    )
    if not rows:
        raise QexportError("there is a header, but no samples")
    table = _numbers(rows)
    if len(header) != table.shape[1]:
        return {"x": table}
    labelled = np.isin(header, _LABEL_COLUMNS)
    # An unnamed first column is the row index that pandas and R write.
    values = ~labelled & np.array([bool(header[0]), *[True] * (len(header) - 1)])
    return {"x": table[:, values]} | ({"labels": table[:, labelled.argmax()]} if labelled.any() else {})


def _rows(text: str) -> _Rows:
    """The cells of each line that has any, with the line's number."""
    lines = [(n, line.strip(" ")) for n, line in enumerate(text.splitlines(), 1) if line.strip(',;\t "')]
    sample = lines[-1][1] if lines else ""
    delimiter = next((mark for mark in ";\t, " if mark in sample), ",")
    rows = []
    for number, line in lines:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        while cells and not cells[-1].strip():
            cells.pop()
        rows.append((number, [cell.strip() for cell in cells]))
    return rows


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _is_heading(cells: list[str]) -> bool:
    """A title or a header. A line that is mostly numbers is a sample with a mistake in it."""
    if (
        len(cells) > 1
        and cells[0].lower() in ("", *_LABEL_COLUMNS)
        and cells[1:] == _column_numbers(cells[1:])
    ):
        return True
    return 2 * sum(map(_is_number, cells)) < len(cells)


def _column_numbers(cells: list[str]) -> list[str]:
    return [str(column) for column in range(len(cells))]


def _is_column_numbers(line: int, cells: list[str]) -> bool:
    """The header 0, 1, 2, ... that pandas gives to unnamed columns."""
    if len(cells) < 3 or cells != _column_numbers(cells):
        return False
    if len(cells) <= 8:
        raise QexportError(
            f"line {line} could be a sample or the columns' numbers. Start with a header of names"
        )
    return True


def _numbers(rows: _Rows) -> Array:
    first_line, first_cells = rows[0]
    for line, cells in rows:
        if len(cells) != len(first_cells):
            raise QexportError(
                f"line {line} has {len(cells)} values, and line {first_line} has {len(first_cells)}"
            )
    if any("," in "".join(cells) for _, cells in rows):
        rows = _with_decimal_points(rows)
    try:
        return np.array([cells for _, cells in rows], np.float64)
    except ValueError:
        line, column, cell = next(
            (line, column, cell)
            for line, cells in rows
            for column, cell in enumerate(cells, 1)
            if not _is_number(cell)
        )
        raise QexportError(f"line {line}, column {column}: {cell!r} is not a number") from None


def _with_decimal_points(rows: _Rows) -> _Rows:
    """Commas inside numbers are decimal commas, if nothing suggests that they group thousands."""
    with_commas = [(line, cell) for line, cells in rows for cell in cells if "," in cell]
    has_points = any("." in "".join(cells) for _, cells in rows)
    if has_points or all(_GROUPED_THOUSANDS.fullmatch(cell) for _, cell in with_commas):
        line, cell = with_commas[0]
        raise QexportError(
            f"line {line}: the comma in {cell!r} could mark decimals or thousands."
            " Save the numbers with decimal points and no grouping"
        )
    return [(line, [cell.replace(",", ".") for cell in cells]) for line, cells in rows]
