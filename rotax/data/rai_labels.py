"""Reference labels that say which training images are rotation-agnostic (RAI)."""

import csv
import re
from pathlib import Path

from rotax.errors import UserError

TRUTH = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
OTHER_SPLITS = ("test", "val", "valid", "validation", "extra")
DELIMITERS = ",;\t|"


def read_rai_labels(path: Path | str) -> dict[int, bool]:
    """Position in the training split -> whether that image is an RAI, from a CSV with columns `id` and `rai`."""
    labels: dict[int, bool] = {}
    for line, row in _rows(Path(path)):
        where = f"{path}, line {line}"
        split = row.get("split", "train")
        if split.lower() in OTHER_SPLITS:
            continue
        if split.lower() != "train":  # Passing over a misspelt row would lose its label silently.
            raise UserError(f"{where}: split is {split!r}. Use train, or one of {', '.join(OTHER_SPLITS)}.")
        position, verdict = _plain_integer(row["id"]), _plain_integer(row["rai"]).lower()
        if not position.isdecimal():
            raise UserError(f"{where}: id {row['id']!r} is not a position in the training split. Use 0, 1, 2, ...")
        if verdict not in TRUTH:
            raise UserError(f"{where}: rai is {row['rai']!r}. Use 0 or 1, true or false, yes or no.")
        if labels.setdefault(int(position), TRUTH[verdict]) != TRUTH[verdict]:
            raise UserError(f"{where}: id {position} has the opposite label on an earlier line. Keep one of them.")
    if not labels:
        raise UserError(f"{path} labels no training image. Add rows; in a split column, only `train` counts.")
    return labels


def _plain_integer(cell: str) -> str:
    """Undoes pandas' 12.0 and numpy's 1.2e+01. Three zeros stay, since 12.000 may mean twelve thousand."""
    if re.fullmatch(r"\d(\.\d+)?[eE]\+\d\d", cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return re.sub(r"(?<=\d)[.,]00?$", "", cell)


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The line number and the cells by column name, for each row below the header that is not blank."""
    try:
        lines = path.read_text("utf-8-sig", "replace").splitlines(keepends=True)
    except OSError as error:
        raise UserError(f"Cannot read the RAI labels in {path}: {error.strerror}.") from error
    try:
        header_line, delimiter, columns = _header(path, lines)
        reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = [(header_line + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV: {error}. Check its quotation marks.") from error
    for line, cells in rows:
        if any(cells[len(columns) :]):
            raise UserError(
                f"{path}, line {line} has more cells than the header. Quote any cell that holds {delimiter!r}."
            )
    return [(line, dict(zip(columns, cells + [""] * len(columns), strict=False))) for line, cells in rows if any(cells)]


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The number, delimiter and column names of the first line that names `id` and `rai`; titles may come before."""
    for number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            columns = [
                cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
            if {"id", "rai"} <= set(columns):
                if repeated := [name for name in ("id", "rai", "split") if columns.count(name) > 1]:
                    raise UserError(f"{path}, line {number}: two columns are named {repeated[0]}. Rename one.")
                return number, delimiter, columns
    raise UserError(
        f"{path} has no header with the columns id and rai. Save it as UTF-8 CSV that starts with `id,rai`."
    )
