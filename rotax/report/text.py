"""Tables as Markdown, CSV or LaTeX."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

from rotax.report.blocks import Cell, Number, Row, Table, printable
from rotax.system.files import csv_text

FEWEST_FIGURES = 3  # In a part of a table.
# An underscore inside a word, as in groc_ip, starts no emphasis and reads better unescaped.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # They would extend a \\ before them.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "†": r"$^\dagger$"}
)


def as_markdown(tables: Sequence[Table], width: float = math.inf) -> str:
    """The figures that do not fit a terminal's `width` continue in further tables."""
    return "\n".join(_markdown_table(part) for table in tables for part in _parts(table, width))


def as_latex(tables: Sequence[Table]) -> str:
    return "\n".join(["% Needs \\usepackage{booktabs}.", *map(_latex_table, tables)])


def as_csv(tables: Sequence[Table]) -> str:
    """All tables under one header. A row starts with its table's title, and deviations get their own columns."""
    records = []
    for table in tables:
        records += [_record(["Table", *table.header], [table.title, *row.cells]) for row in table.rows]
    header = list(dict.fromkeys(name for record in records for name in record))
    return csv_text(header, ([record.get(name, "") for name in header] for record in records))


FORMATS: dict[str, Callable[[Sequence[Table]], str]] = {"markdown": as_markdown, "csv": as_csv, "latex": as_latex}


def _markdown(cell: Cell) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(str(cell)))


def _markdown_table(table: Table) -> str:
    grid = [list(map(_markdown, cells)) for cells in (table.header, *(row.cells for row in table.rows))]
    widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
    columns = list(zip(widths, table.numeric, strict=True))
    grid.insert(1, ["-" * (width - 1) + (":" if is_numeric else "-") for width, is_numeric in columns])
    formats = [f"{'>' if is_numeric else '<'}{width}" for width, is_numeric in columns]
    body = "".join(f"| {' | '.join(map(format, cells, formats))} |\n" for cells in grid)
    notes = "".join(f"- {_markdown(note)}\n" for note in table.notes)
    return "\n".join(filter(None, [f"### {_markdown(table.title)}\n", body, notes]))


def _parts(table: Table, width: float) -> list[Table]:
    """Halves the figures until they fit. Each part has all the labels, and the last one has the notes."""
    labels = table.numeric.index(True) if any(table.numeric) else len(table.header)
    middle = (labels + len(table.header) + 1) // 2
    if len(_markdown_table(table).splitlines()[2]) <= width or len(table.header) - labels < 2 * FEWEST_FIGURES:
        return [table]

    def half(figures: slice, notes: Sequence[str]) -> list[Table]:
        rows = [Row([*row.cells[:labels], *row.cells[figures]]) for row in table.rows]
        return _parts(Table(table.title, [*table.header[:labels], *table.header[figures]], rows, notes), width)

    return half(slice(labels, middle), []) + half(slice(middle, None), table.notes)


def _latex(cell: Cell) -> str:
    text = printable(str(cell)).translate(_LATEX_ESCAPES)
    return text.replace("-", "$-$") if isinstance(cell, Number) else text


def _latex_table(table: Table) -> str:
    def line(cells: Sequence[Cell]) -> str:
        return " & ".join(map(_latex, cells)) + r" \\"

    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_latex(' '.join([table.title + '.', *table.notes]))}}}",
        rf"\begin{{tabular}}{{{''.join('r' if right else 'l' for right in table.numeric)}}}",
        r"\toprule",
        line(table.header),
        r"\midrule",
        *(line(row.cells) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _record(header: Sequence[str], cells: Sequence[Cell]) -> dict[str, object]:
    record: dict[str, object] = {}
    seen: Counter[str] = Counter()
    for heading, cell in zip(header, cells, strict=True):
        seen[heading] += 1  # A user's class may be called Mean.
        name = heading if seen[heading] == 1 else f"{heading} ({seen[heading]})"
        if isinstance(cell, str):
            record[name] = cell
            continue
        record[name] = round(cell.value, cell.decimals + 2) if cell.decimals else round(cell.value)
        if cell.deviation is not None:
            record[f"{name} sd"] = round(cell.deviation, cell.decimals + 2)
    return record
