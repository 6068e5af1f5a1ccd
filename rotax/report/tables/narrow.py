"""Fitting tables to a terminal or a page: long labels move to the notes, and many columns to a second table."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rotax.report.blocks import Cell, Table
from rotax.report.text import as_markdown

WIDTH = 120
ROOM_FOR_LABELS = 90  # Of a row, before its figures.
LONGEST_LABELS = (32, 20, 12, 8)  # Each is tried in turn, until the labels have room.
TITLE_START, TITLE_END = 20, 80  # The letters that a long title keeps, which leave room for escapes.
_BEFORE_MARKUP = re.compile(r" (?=[-+#=]|\d+[.)] )")  # On a new line, what follows would start a list or heading.


def as_narrow_markdown(tables: Sequence[Table]) -> str:
    """No line is longer than WIDTH, whether or not it goes to a terminal."""
    parts = [_with_short_title(part) for table in tables for part in _split(abridged(table))]
    return "\n".join(map(_wrapped, as_markdown(parts).split("\n")))


def abridged(table: Table) -> Table:
    """The table itself if it fits. Otherwise its long labels are cut short, and the notes give them in full."""
    if _width(table) <= WIDTH:
        return table
    for longest in LONGEST_LABELS:
        shorter = _with_labels_in_notes(table, longest)
        if _width(_columns(shorter, range(_label_count(table)))) <= ROOM_FOR_LABELS:
            break
    return shorter


def _with_labels_in_notes(table: Table, longest: int) -> Table:
    marks: dict[str, str] = {}

    def shortened(text: str) -> str:
        if len(text) <= longest:
            return text
        mark = marks.setdefault(text, f"({len(marks) + 1})")
        room = longest - len(mark) - 1
        first_phrase = text.partition("; ")[0]
        return f"{first_phrase if len(first_phrase) <= room else first_phrase[: room - 1] + '…'} {mark}"

    def cell(content: Cell) -> Cell:
        return shortened(content) if isinstance(content, str) else content

    header = [shortened(heading) for heading in table.header]
    rows = [replace(row, cells=[cell(content) for content in row.cells]) for row in table.rows]
    return Table(table.title, header, rows, [*(f"{mark} {text}" for text, mark in marks.items()), *table.notes])


def _with_short_title(table: Table) -> Table:
    """A heading cannot be wrapped. Its end names the metric, so its middle goes."""
    heading = as_markdown([table]).partition("\n")[0]
    if len(heading) <= WIDTH:
        return table
    title = f"{table.title[:TITLE_START]}…{table.title[-TITLE_END:]}"
    return replace(table, title=title, notes=[table.title, *table.notes])


def _split(table: Table) -> list[Table]:
    """As few tables as fit, each with all the labels and some of the figures. The last one has the notes."""
    labels = range(_label_count(table))
    figures = np.arange(len(labels), len(table.header))
    for count in range(1, len(figures) + 1):
        parts = [_columns(table, [*labels, *chosen]) for chosen in np.array_split(figures, count)]
        if all(_width(part) <= WIDTH for part in parts):
            break
    parts[1:] = [replace(part, title=f"{table.title} (continued)") for part in parts[1:]]
    return [*parts[:-1], replace(parts[-1], notes=table.notes)]


def _label_count(table: Table) -> int:
    return table.numeric.index(True)


def _columns(table: Table, chosen: Sequence[int]) -> Table:
    rows = [replace(row, cells=[row.cells[column] for column in chosen]) for row in table.rows]
    return Table(table.title, [table.header[column] for column in chosen], rows)


def _width(table: Table) -> int:
    return max(len(line) for line in as_markdown([table]).split("\n") if line.startswith("|"))


def _wrapped(line: str) -> str:
    """Only a note can be wrapped."""
    if not line.startswith("- "):
        return line
    unbreakable = _BEFORE_MARKUP.sub("\0", line)
    return textwrap.fill(unbreakable, WIDTH, subsequent_indent="  ", break_on_hyphens=False).replace("\0", " ")
