"""Puts the tables, figures and settings of a workdir in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from rotax.report.blocks import Block, Facts, Folded, Note, Row, Table, counted
from rotax.report.experiment import detection, rotation
from rotax.report.experiment.files import RunFiles
from rotax.report.page import write_page
from rotax.report.tables.render import metric_names, tables, tolerated_turns
from rotax.report.tables.series import Series, into_series
from rotax.system.files import holding
from rotax.system.progress import duration
from rotax.workdir.identity import method_departures
from rotax.workdir.results import Run, class_name, grouped, read_runs

Drawing = Callable[[Sequence[Series], RunFiles], Iterable[Block]]

FIGURES: dict[str, list[Drawing]] = {
    "Detection": [detection.auroc_by_condition, detection.roc_curves, detection.score_histograms],
    "Transformations": [rotation.transformation_histograms, rotation.agnostic_images],
    "Rotation and detection": [rotation.accuracy_against_auroc, rotation.share_against_auroc, rotation.rai_and_others],
    "Training": [detection.loss_curves],
}
LEADING_METRICS = ("auroc_fixed", "auroc_anchor", "auroc_random", "pixel_auroc", "probe_accuracy", "rai_fraction_train")
OPEN_WARNINGS = 5


def write_report(workdir: Path) -> None:
    with holding(workdir / ".report.lock", "report.html"):
        _write(workdir, read_runs(workdir))


def _write(workdir: Path, runs: list[Run]) -> None:
    series, files = into_series(runs), RunFiles(workdir)
    by_benchmark = grouped(series, lambda one: one.benchmark)
    sections = {"Results": _tables(series)}
    for benchmark, peers in by_benchmark.items():
        for title, drawings in FIGURES.items():
            blocks = [block for draw in drawings for block in draw(peers, files)]
            sections[f"{title}: {benchmark}" if len(by_benchmark) > 1 else title] = blocks
    sections["Settings"] = list(_settings(series, runs))

    warnings = [
        Note(f"{one.benchmark}, {one.described()}, {class_name(run)}, seed {run['seed']}: {warning}", "warning")
        for one in series
        for run in one.runs
        for warning in run["warnings"]
    ]
    warnings += files.damaged.values()
    more_warnings = Folded(counted(len(warnings) - OPEN_WARNINGS, "more warning"), warnings[OPEN_WARNINGS:])
    title = f"Results on {', '.join(dict.fromkeys(run['dataset'] for run in runs))}"
    seconds = sum(run["seconds"] for run in runs)
    lead = f"{counted(len(runs), 'run')} of {counted(len(series), 'setting')}, in {duration(seconds)} of work."
    write_page(workdir / "report.html", title, lead, [*warnings[:OPEN_WARNINGS], more_warnings], sections)


def _tables(series: Sequence[Series]) -> list[Block]:
    names = metric_names(series)
    leading = [name for name in names if name in LEADING_METRICS] or names
    others = [table for name in names if name not in leading for table in tables(series, name)]
    return [
        *(table for name in leading for table in tables(series, name)),
        *tolerated_turns(series),
        Folded(counted(len(others), "more table"), others),
    ]


def _settings(series: Sequence[Series], runs: Sequence[Run]) -> Iterator[Block]:
    def row(run: Run) -> Row:
        counts = [f"{run['counts'][split]:,}" for split in ("train", "test")]
        return Row([class_name(run), str(run["seed"]), *counts, duration(run["seconds"]), run["dir"]])

    used = [{"hardware": run["hardware"], **run["versions"]} for run in runs]
    yield Facts({name: "; ".join(sorted({it[name] for it in used if name in it})) for name in used[-1]})
    for one in series:
        header = ["Class", "Seed", "Training images", "Test images", "Time", "Folder"]
        departures = "; ".join(method_departures(one.first))
        note = Note(departures and f"Its recipe departs from the published one in: {departures}.")
        details: list[Block] = [Table("", header, list(map(row, one.runs))), note, Facts(one.settings)]
        yield Folded(f"{one.benchmark}: {one.described()}", details)
