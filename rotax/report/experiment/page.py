"""Puts the tables, figures and settings of a workdir in order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from rotax.report.blocks import Block, Facts, Figure, Folded, Gallery, Note, Row, Section, Table, Tile, Tiles, counted
from rotax.report.experiment import detection, rotation
from rotax.report.experiment.files import RunFiles
from rotax.report.page import write_page
from rotax.report.tables.metrics import METRICS
from rotax.report.tables.render import coverage, metric_names, tables, tolerated_turns
from rotax.report.tables.series import Series, into_series
from rotax.report.tables.summaries import class_means
from rotax.system.progress import duration
from rotax.workdir.identity import method_departures
from rotax.workdir.results import Run, class_name, derive, grouped

Drawing = Callable[[Sequence[Series], RunFiles], list[Block]]

FIGURES: dict[str, list[Drawing]] = {
    "Detection": [
        detection.auroc_by_condition,
        detection.mistaken_classes,
        detection.roc_curves,
        detection.score_histograms,
        detection.hardest_files,
    ],
    "Heat maps": [detection.heat_maps],
    "Transformations": [rotation.transformation_histograms, rotation.agnostic_images, rotation.agnostic_files],
    "Rotation and detection": [
        rotation.accuracy_against_auroc,
        rotation.share_against_auroc,
        rotation.rai_and_others,
    ],
    "Training": [detection.loss_curves],
}
LEADING_METRICS = ("auroc_fixed", "auroc_anchor", "auroc_random", "pixel_auroc", "probe_accuracy", "rai_fraction_train")
MOST_TILES, OPEN_WARNINGS = 5, 5


def write_report(workdir: Path | str) -> None:
    derive(workdir, lambda runs: _write(Path(workdir), runs))


def _write(workdir: Path, runs: list[Run]) -> None:
    series, files = into_series(runs), RunFiles(workdir)
    by_dataset = grouped(series, lambda one: one.benchmark)
    figures = [
        Section(
            title,
            [
                _titled(block, dataset) if len(by_dataset) > 1 else block
                for dataset, peers in by_dataset.items()
                for draw in drawings
                for block in draw(peers, files)
            ],
        )
        for title, drawings in FIGURES.items()
    ]
    sections = [Section("Results", _tables(series)), *figures, Section("Settings", _settings(series, runs))]
    seconds = sum(run.get("seconds", 0) for run in runs)
    lead = f"{counted(len(runs), 'run')} of {counted(len(series), 'setting')}, in {duration(seconds)} of work."
    write_page(
        workdir / "report.html",
        f"Results on {', '.join(dict.fromkeys(one.dataset for one in series))}",
        lead,
        _opening(series, files),
        sections,
    )


def _titled(block: Block, dataset: str) -> Block:
    if isinstance(block, Folded):
        return Folded(block.title, [_titled(inner, dataset) for inner in block.blocks])
    if isinstance(block, Figure | Gallery | Table):
        return replace(block, title=f"{dataset} · {block.title}")
    return block


def _opening(series: Sequence[Series], files: RunFiles) -> list[Block]:
    tiles = [tile for one in series if (tile := _tile(one))]
    warnings = [
        Note(f"{one.benchmark}, {one.described()}, {class_name(run)}, seed {run['seed']}: {warning}", "warning")
        for one in series
        for run in one.runs
        for warning in run.get("warnings", ())
    ]
    warnings += [Note(f"{path} is damaged and was left out: {why}", "bad") for path, why in files.damaged.items()]
    return [
        *([Tiles(tiles)] if 0 < len(tiles) <= MOST_TILES else []),
        *warnings[:OPEN_WARNINGS],
        Folded(counted(len(warnings) - OPEN_WARNINGS, "more warning"), warnings[OPEN_WARNINGS:]),
    ]


def _tile(series: Series) -> Tile | None:
    for name in LEADING_METRICS:
        if means := class_means(series.values(name)):
            classes = coverage(len(means), series.class_count)
            detail = "; ".join([f"mean {METRICS[name].title}", *series.caveats, *classes])
            mean = 100 * fmean(means.values())
            return Tile(f"{mean:.1f}", f"{series.name} on {series.benchmark}", detail=detail)
    return None


def _tables(series: Sequence[Series]) -> list[Block]:
    names = metric_names(series)
    leading = [name for name in names if name in LEADING_METRICS] or names
    others = [table for name in names if name not in leading for table in tables(series, name)]
    return [
        *(table for name in leading for table in tables(series, name)),
        *tolerated_turns(series),
        Folded(counted(len(others), "more table"), others),
    ]


def _settings(series: Sequence[Series], runs: Sequence[Run]) -> list[Block]:
    found: dict[str, set[str]] = {}
    for run in runs:
        for name, value in {"hardware": run.get("hardware", "not recorded"), **run.get("versions", {})}.items():
            found.setdefault(name, set()).add(str(value))
    return [
        Facts({name: "; ".join(sorted(values)) for name, values in found.items()}),
        *(Folded(f"{one.benchmark}: {one.described()}", _details(one)) for one in series),
    ]


def _details(series: Series) -> list[Block]:
    def row(run: Run) -> Row:
        counts = [f"{run.get('counts', {}).get(split, 0):,}" for split in ("train", "test")]
        seconds = run.get("seconds", 0)
        return Row([class_name(run), str(run["seed"]), *counts, duration(seconds), run.get("dir", "")])

    header = ["Class", "Seed", "Training images", "Test images", "Time", "Folder"]
    departures = "; ".join(method_departures(series.first))
    notes = [Note(f"Its recipe departs from the published one in: {departures}.")] if departures else []
    return [Table("", header, [row(run) for run in series.runs]), *notes, Facts(series.settings)]
