"""Reference labels that say which training images are rotation-agnostic (RAI)."""

import re
from pathlib import Path

from rotax.errors import UserError
from rotax.system.spreadsheets import read_table

TRUTH = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
UNLABELLED = ("", "na", "n/a", "nan")  # As people, R and numpy leave a cell.
OTHER_SPLITS = ("test", "val", "valid", "validation", "extra")


def read_rai_labels(path: Path | str) -> dict[int, bool]:
    """Position in the training split -> whether that image is an RAI, from a CSV with columns `id` and `rai`."""
    labels: dict[int, bool] = {}
    for line, row in read_table(Path(path), ("id", "rai"), ("split",)):
        where = f"{path}, line {line}"
        split = row.get("split", "train")
        if split.lower() in OTHER_SPLITS or row["rai"].lower() in UNLABELLED:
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
