"""What `rotax reproduce` leaves in its workdir: each item's tables, and one page of everything."""

from collections.abc import Sequence
from pathlib import Path

from rotax.experiments.reproduce.items import ITEMS, Item
from rotax.experiments.reproduce.measurements import Measurement, read_folder
from rotax.experiments.reproduce.tables import series_of, tables_of
from rotax.report.blocks import Block, Note, counted
from rotax.report.experiment import detection, rotation
from rotax.report.experiment.files import RunFiles
from rotax.report.experiment.page import Drawing
from rotax.report.page import write_page
from rotax.report.tables.series import into_series
from rotax.report.text import as_csv, as_latex, as_markdown
from rotax.system.files import write_text
from rotax.system.progress import say
from rotax.workdir.results import read_record

# By how an item's name begins.
DRAWINGS: dict[str, list[Drawing]] = {
    "figure-1": [rotation.accuracy_against_auroc],
    "figure-3": [rotation.transformation_histograms, rotation.share_against_auroc],
    "figure-4": [rotation.agnostic_images],
    "figure-5": [rotation.rai_and_others],
    "figure-6": [rotation.transformation_histograms],
    "groc-figure-2": [detection.score_histograms, detection.auroc_by_condition],
    "groc-figure-3": [detection.auroc_by_condition],
    "groc-figure-4": [detection.score_histograms],
}


def write_outputs(workdir: Path, printed: Sequence[Item]) -> None:
    """For every item that has a measurement."""
    measurements, files, sections = read_folder(workdir / "measured"), RunFiles(workdir), {}
    tables = {name: tables_of(item, measurements) for name, item in ITEMS.items()}
    for name, item in ITEMS.items():
        for suffix, as_text in {"md": as_markdown, "csv": as_csv, "tex": as_latex}.items():
            if tables[name]:
                write_text(workdir / "tables" / f"{name}.{suffix}", as_text(tables[name]))
        sections[item.title] = [*_figures(item, measurements, files), *tables[name]]
    lead = f"{counted(len(measurements), 'run')}. Each published row stands under rotax's."
    write_page(workdir / "reproduction.html", "The papers' tables and figures", lead, files.damaged.values(), sections)
    print(as_markdown([table for item in printed for table in tables[item.name]]), end="")
    say(f"Tables: {workdir / 'tables'}\nReport: {workdir / 'reproduction.html'}")


def _figures(item: Item, measurements: Sequence[Measurement], files: RunFiles) -> list[Block]:
    """They are drawn from the runs' own files, which stay on the machine that made them."""
    drawings = [draw for start, its in DRAWINGS.items() if item.name.startswith(start) for draw in its]
    runs = [run for one in series_of(item, measurements) for run in one.runs] if drawings else []
    records = [read_record(files.workdir / run["folder"]) for run in runs]
    finished = [record for record in records if record and "metrics" in record]
    figures = [block for draw in drawings for block in draw(into_series(finished), files)]
    if len(finished) < len(runs):
        figures.append(Note(f"Not drawn: {counted(len(runs) - len(finished), 'run')} from another workdir."))
    return figures
