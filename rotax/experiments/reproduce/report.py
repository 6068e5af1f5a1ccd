"""What `rotax reproduce` leaves in its workdir: each item's tables, and one page of everything."""

from collections.abc import Sequence
from pathlib import Path

from rotax.experiments.reproduce.items import ITEMS, Item
from rotax.experiments.reproduce.measurements import Measurement
from rotax.experiments.reproduce.tables import lines_of, tables_of
from rotax.report.blocks import Block, Note, Section, counted
from rotax.report.experiment import detection, rotation
from rotax.report.experiment.files import RunFiles
from rotax.report.page import write_page
from rotax.report.tables.series import into_series
from rotax.report.text import FORMATS
from rotax.system.files import write_text
from rotax.workdir.results import read_record

SUFFIXES = {"markdown": "md", "csv": "csv", "latex": "tex"}
# By how an item's name begins.
DRAWINGS = {
    "figure-1": [rotation.accuracy_against_auroc],
    "figure-3": [rotation.transformation_histograms, rotation.share_against_auroc],
    "figure-4": [rotation.agnostic_images],
    "figure-5": [rotation.rai_and_others],
    "figure-6": [rotation.transformation_histograms],
    "groc-figure-2": [detection.score_histograms, detection.auroc_by_condition],
    "groc-figure-3": [detection.auroc_by_condition],
    "groc-figure-4": [detection.score_histograms],
}


def write_outputs(workdir: Path, measurements: Sequence[Measurement]) -> Path:
    """For every item that has a measurement. Returns the page's path."""
    files, sections = RunFiles(workdir), []
    for item in ITEMS.values():
        runs = [run for line in lines_of(item, measurements) for run in line.runs]
        if not runs:
            continue
        if tables := tables_of(item, measurements):
            for format, suffix in SUFFIXES.items():
                write_text(workdir / "tables" / f"{item.name}.{suffix}", FORMATS[format](tables))
        sections.append(Section(item.title, [*_figures(item, runs, files), *tables]))
    lead = (
        f"{counted(len(measurements), 'run')}."
        " AUROC and shares are in per cent, ± the standard deviation over seeds."
        " A row has a mean only once all of its classes are measured."
    )
    damaged = [Note(f"{path} is damaged and was left out: {why}", "bad") for path, why in files.damaged.items()]
    write_page(workdir / "reproduction.html", "The papers' tables and figures", lead, damaged, sections)
    return workdir / "reproduction.html"


def _figures(item: Item, runs: Sequence[Measurement], files: RunFiles) -> list[Block]:
    """They are drawn from the runs' own files, which stay on the machine that made them."""
    drawings = [draw for start, its in DRAWINGS.items() if item.name.startswith(start) for draw in its]
    if not drawings:
        return []
    records = [read_record(files.workdir / run.folder) for run in runs]
    finished = [record for record in records if record and "metrics" in record]
    figures = [block for draw in drawings for block in draw(into_series(finished), files)]
    if len(finished) < len(runs):
        figures.append(Note(f"Not drawn: {counted(len(runs) - len(finished), 'run')} from another workdir."))
    return figures
