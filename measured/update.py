"""Adds finished runs to this folder's CSV files, and rewrites the manual's tables from them.

    python measured/update.py [WORKDIR_OR_CSV ...]

A page asks for tables with `<!-- measured: ITEM ... -->`, and for the list of items with the name `items`.
Everything from there to `<!-- end -->` is replaced.
"""

import argparse
import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rotax.config.keys import BUDGETS
from rotax.errors import exit_on_error
from rotax.experiments.reproduce import measurements
from rotax.experiments.reproduce.items import ITEMS, Item, chosen_items
from rotax.experiments.reproduce.measurements import Measurement
from rotax.experiments.reproduce.tables import lines_of, tables_of
from rotax.report.blocks import Number, Row, Table
from rotax.report.text import as_markdown
from rotax.system.files import write_text

FOLDER = Path(__file__).resolve().parent
PAGES = [FOLDER.parent / "README.md", *sorted(FOLDER.parent.glob("docs/*.md"))]
GENERATED = re.compile(r"<!-- measured: ([\w -]+) -->\n.*?<!-- end -->", re.DOTALL)


def progress(item: Item, measured: Sequence[Measurement]) -> str:
    """How many of the item's runs exist with its present recipes, at each budget that has any."""
    runs = [run for line in lines_of(item, measured) if line.is_current for run in line.runs]
    finished = {(run.budget, run.item, run.row, run.normal_class) for run in runs}
    counts = Counter(budget for budget, *_ in finished)
    return ", ".join(f"{counts[budget]} at {budget}" for budget in BUDGETS if counts[budget]) or "none"


def item_list(measured: Sequence[Measurement]) -> Table:
    rows = []
    for item in ITEMS.values():
        cost = [Number(item.core_hours), Number(item.petaflop, decimals=0)]
        rows.append(Row([item.name, item.title, *cost, Number(item.runs, decimals=0), progress(item, measured)]))
    header = ["Item", "Shows", "Core-hours at cpu", "PFLOP at paper", "Runs", "Measured"]
    return Table("Cost and progress", header, rows)


def our_tables(item: Item, measured: Sequence[Measurement]) -> list[Table]:
    """Those that hold a figure of rotax's, with each note under the first table that has it."""
    # A smoke run shows that an item works. Its figures mean nothing.
    meaningful = [run for run in measured if run.budget != "smoke"]
    tables, shown = [], set()
    for table in tables_of(item, meaningful):
        if not all(row.quoted for row in table.rows):
            tables.append(dataclasses.replace(table, notes=[note for note in table.notes if note not in shown]))
            shown.update(table.notes)
    return tables


def generated(names: list[str], measured: Sequence[Measurement]) -> str:
    if names == ["items"]:
        return as_markdown([item_list(measured)])
    by_item = {item.name: our_tables(item, measured) for item in chosen_items(names)}
    parts = [as_markdown(tables) for tables in by_item.values() if tables]
    if missing := [f"`{name}`" for name, tables in by_item.items() if not tables]:
        parts.append(f"Not measured yet: {', '.join(missing)}.\n")
    return "\n".join(parts)


def rewritten(page: str, measured: Sequence[Measurement]) -> str:
    def block(match: re.Match[str]) -> str:
        return f"<!-- measured: {match[1]} -->\n\n{generated(match[1].split(), measured)}\n<!-- end -->"

    return GENERATED.sub(block, page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="*", type=Path, metavar="WORKDIR_OR_CSV")
    sources = parser.parse_args().sources
    with exit_on_error():
        measurements.add(FOLDER, [run for source in sources for run in measurements.read_source(source)])
        measured = measurements.read_folder(FOLDER)
        for page in PAGES:
            before = page.read_text(encoding="utf-8")
            if (after := rewritten(before, measured)) != before:
                write_text(page, after)
                print(f"Rewrote {page}")


if __name__ == "__main__":
    main()
