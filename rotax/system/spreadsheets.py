"""Reading a CSV file that may have been through a spreadsheet."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from rotax.errors import UserError
from rotax.system.files import local_path

DELIMITERS = ",;\t|"
Line = tuple[int, dict[str, str]]  # Its number, and its cells by lower-case column name.


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> list[Line]:
    """Each row below the header that is not blank."""
    try:
        text = local_path(path).read_bytes().decode("utf-8-sig", "replace")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    lines = list(io.StringIO(text, newline=""))
    try:
        header_line, delimiter, columns = _header(path, lines, required, optional)
        reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = [(header_line + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV: {error}. Check its quotation marks.") from error
    for line, cells in rows:
        if any(cells[len(columns) :]):
            raise UserError(
                f"{path}, line {line} has more cells than the header. Quote any cell that holds {delimiter!r}."
            )
    blanks = [""] * len(columns)
    return [(line, dict(zip(columns, cells + blanks, strict=False))) for line, cells in rows if any(cells)]


def _header(
    path: Path, lines: list[str], required: Sequence[str], optional: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The number, delimiter and column names of the first line that has the required columns."""
    for number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            columns = [cell.strip().lower() for cell in cells]
            if set(required) <= set(columns):
                if repeated := [name for name in (*required, *optional) if columns.count(name) > 1]:
                    raise UserError(f"{path}, line {number}: two columns are named {repeated[0]}. Rename one.")
                return number, delimiter, columns
    raise UserError(
        f"{path} has no header with the columns {' and '.join(required)}. "
        f"Save it as UTF-8 CSV that starts with `{','.join(required)}`."
    )
