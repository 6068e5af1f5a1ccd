"""Adds finished runs to this folder's CSV files, and rewrites its tables from them.

python measured/update.py [WORKDIR_OR_CSV ...]
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rotax.config.keys import BUDGETS
from rotax.errors import exit_on_error
from rotax.experiments.reproduce import measurements
from rotax.experiments.reproduce.items import ITEMS, Item
from rotax.experiments.reproduce.measurements import Measurement
from rotax.experiments.reproduce.tables import series_of, tables_of
from rotax.report.text import as_markdown
from rotax.system.files import write_text

FOLDER = Path(__file__).resolve().parent
GENERATED = "<!-- Written by measured/update.py. -->\n\n"


def progress(item: Item, measured: Sequence[Measurement]) -> str:
    """How many of the item's runs exist at each budget, with its present recipes or with earlier ones."""
    finished = {
        (run["budget"], run["is_current"], run["item"], run["row"], run["normal_class"])
        for one in series_of(item, measured)
        for run in one.runs
    }
    counts = Counter((budget, is_current) for budget, is_current, *_ in finished)
    ages = {True: "", False: " (earlier recipe)"}
    return ", ".join(f"{counts[it, age]} at {it}{ages[age]}" for age in ages for it in BUDGETS if counts[it, age])


def pages(measured: Sequence[Measurement]) -> dict[str, str]:
    """The text of each, by its file's name."""
    meaningful = [run for run in measured if run.budget != "smoke"]  # A smoke run only shows that an item works.
    found, index = {}, ["| Item | Shows | Runs for a seed | Measured |", "|---|---|--:|---|"]
    for item in ITEMS.values():
        name = item.name
        if tables := tables_of(item, meaningful):
            found[f"{item.name}.md"] = GENERATED + as_markdown(tables)
            name = f"[{item.name}]({item.name}.md)"
        index.append(f"| {name} | {item.title} | {item.runs} | {progress(item, measured) or 'none'} |")
    return found | {"index.md": GENERATED + "\n".join(index) + "\n"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="*", type=Path, metavar="WORKDIR_OR_CSV")
    sources = parser.parse_args().sources
    with exit_on_error():
        measurements.add(FOLDER, [run for source in sources for run in measurements.read_source(source)])
        for name, text in pages(measurements.read_folder(FOLDER)).items():
            write_text(FOLDER / name, text)


if __name__ == "__main__":
    main()
