"""Telling which runs repeat one setting, and so make one row of a table.

A class is known by its name. Runs share a row only if they agree in their settings, their code and the set that
their images were drawn from, so that a cell is a mean over seeds and nothing else.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rotax.config.keys import Settings, deciding, section
from rotax.report.tables.published import label_of
from rotax.report.tables.summaries import Values
from rotax.version import __version__
from rotax.workdir.identity import method_departures, used
from rotax.workdir.results import Run, grouped

WHOLE_SET = ""  # In place of a class, for a run that trains on all classes together.
SETS = ("train_set", "test_set", "label_set")
IMAGE_MARKS = (*SETS, "images", "counts")  # Rows of other images differ in these.
DIGITS_SHOWN = 6  # Of a digest.


def class_of(run: Run) -> str:
    """As `data.classes` gave it, which under `data.normal=all-but` names the anomaly."""
    return (run.get("anomalous_class") or run["normal_class"]) if "class_index" in run else WHOLE_SET


def benchmark_of(run: Run) -> str:
    """The data set and the protocol. Figures can be compared only within one."""
    dataset = f"folder {run['config']['data.dir']}".strip() if run["dataset"] == "folder" else run["dataset"]
    protocol = []
    if "joined_classes" in run:
        protocol.append("joined classes")
    if "anomalous_class" in run:
        protocol.append("each column's class the anomaly")
    if donor := run.get("config", {}).get("data.no_up_class"):  # A row of `rotax reproduce` has no config.
        protocol.append(f"{donor} planted")
    if "outliers" in run:
        outliers = f"against {' and '.join(run['outliers'])}"
        protocol.append(outliers if "class_index" in run else f"unlabelled, {outliers}")
    return f"{dataset} ({', '.join(protocol)})" if protocol else dataset


@dataclass(frozen=True)
class Series:
    """Runs that differ in class and seed alone: one row of a table."""

    runs: Sequence[Run]  # By class, then by seed.
    name: str
    label: str  # Of the published row that it is to be compared with.
    remarks: Sequence[str]  # How it is not the published recipe from scratch on all images, besides its departures.
    settings: Mapping[str, str]  # Everything that decides the figures, by dotted key.
    departures: Mapping[str, str] = field(default_factory=dict)  # Those that tell it from its recipe or a namesake.
    config: Settings = field(default_factory=dict)  # What the first run read, with its paths.

    @property
    def first(self) -> Run:
        return self.runs[0]

    @property
    def benchmark(self) -> str:
        return benchmark_of(self.first)

    @property
    def transformations(self) -> str:
        return self.first.get("transformations", "rotation")

    @property
    def classes(self) -> dict[str, int]:
        """The index that each had in its set. It orders columns, and finds a class in a published row."""
        return {class_of(run): run.get("class_index", 0) for run in self.runs}

    @property
    def first_seeds(self) -> list[Run]:
        """One run for each class. Figures made from per-image files show these; the tables hold every seed."""
        return [runs[0] for runs in grouped(self.runs, class_of).values()]

    def caveats(self, without: Sequence[str] = ()) -> list[str]:
        return [*self.remarks, *(f"{key}={value}" for key, value in self.departures.items() if key not in without)]

    def coverage(self, measured: int, at_least: int = 0) -> list[str]:
        """A caveat if a figure is of fewer classes than the set has."""
        is_by_class = "class_index" in self.first and "joined_classes" not in self.first
        count = max(at_least, *(run["class_count"] for run in self.runs)) if is_by_class else 0
        return [f"{measured} of {count} classes"] if measured < count else []

    def described(self, *more_caveats: str) -> str:
        caveats = "; ".join([*self.caveats(), *more_caveats])
        return f"{self.name} ({caveats})" if caveats else self.name

    def unlike(self, other: "Series") -> list[str]:
        """What a reader of the other's caveats would not know of this one, or would wrongly assume."""
        differences = [remark for remark in self.remarks if remark not in other.remarks]
        if self.first["budget"] == "paper" != other.first["budget"]:
            differences.append("paper budget")
        for key in {**self.departures, **other.departures, "rotax_code": ""}:
            if key in self.settings and self.settings[key] != other.settings.get(key):
                differences.append(f"{key}={self.settings[key]}")
        return differences

    def _measuring(self, metric: str, among: str = "metrics") -> dict[tuple[str, int], Run]:
        """By class and seed, so that a run found in two workdirs counts once. The latest wins."""
        return {(class_of(run), run["seed"]): run for run in self.runs if run.get(among, {}).get(metric) is not None}

    def values(self, metric: str, among: str = "metrics") -> Values:
        values: Values = {}
        for (name, seed), run in self._measuring(metric, among).items():
            values.setdefault(name, {})[seed] = run[among][metric]
        return values

    def minus(self, baseline: "Series", metric: str) -> Values:
        """The differences between the runs that have the same class, seed and images."""
        differences: Values = {}
        partners = baseline._measuring(metric)
        for (name, seed), run in self._measuring(metric).items():
            if (partner := partners.get((name, seed))) and _saw_same_images(run, partner):
                differences.setdefault(name, {})[seed] = run["metrics"][metric] - partner["metrics"][metric]
        return differences


def into_series(runs: Iterable[Run]) -> list[Series]:
    """Groups runs by setting. Rows that differ in nothing that the user set are in the order in which they ran."""
    runs = [run | {"used": used(run["config"])} for run in runs]
    runs.sort(key=lambda run: (run.get("class_index", 0), class_of(run), run["seed"], run.get("finished", "")))
    by_name = grouped((item for run in runs for item in _image_marks(run).items()), lambda item: item[0])
    disputed = {mark for items in by_name.values() if len(set(items)) > 1 for _, mark in items}

    def settings_of(run: Run) -> tuple[tuple[str, str], ...]:
        marks = {kind: mark for (kind, _), mark in _image_marks(run).items() if mark in disputed}
        return tuple((_settings(run) | marks).items())

    series = []
    for _, namesakes in sorted(grouped(runs, _declared).items()):
        rows = grouped(namesakes, settings_of)
        common = set.intersection(*map(set, rows))
        for settings, members in sorted(rows.items(), key=lambda row: min(it.get("finished", "") for it in row[1])):
            uncommon = {key: value for key, value in settings if (key, value) not in common or key in IMAGE_MARKS}
            series.append(_series(members, dict(settings), uncommon))
    return series


def _series(runs: Sequence[Run], settings: dict[str, str], uncommon: dict[str, str]) -> Series:
    first = runs[0]
    method = f"stage II ({first['transformations']})" if "transformations" in first else first["method"]
    # A short recipe departs from the published one in dozens of settings.
    remarks = method_departures(first) if first["budget"] == "paper" else [f"{first['budget']} budget"]
    if (release := first["versions"].get("rotax", __version__)) != __version__:
        remarks.append(f"rotax {release}")
    if any("earlier_code" in run or "changed_code" in run for run in runs):
        remarks.append("made by earlier code")
    if first["subset"]:
        remarks.append("subset of the data")
    if first["outside_data"]:
        remarks.append("outside data")
    if left_out := max(run.get("left_out", 0) for run in runs):
        remarks.append(f"test images left out as trained on: {'up to ' if runs[1:] else ''}{left_out}")
    name, label = f"{method} {first['variant']}".strip(), label_of(first["method"], first["rotation_aware"])
    return Series(runs, name, label, remarks, settings, _overrides(first) | uncommon, first["used"])


def _declared(run: Run) -> tuple[str, ...]:
    """What a row says of itself in any company."""
    fields = ("task", "method", "budget", "variant", "transformations", "subset", "outside_data", "earlier_code")
    return benchmark_of(run), *(str(run.get(name, "")) for name in fields), str(_overrides(run))


def _overrides(run: Run) -> dict[str, str]:
    return {key: str(value) for key, value in sorted(run["used"].items()) if key in run["overrides"]}


def _settings(run: Run) -> dict[str, str]:
    settings = {key: str(value) for key, value in sorted(deciding(run["used"]).items())}
    settings |= {name: run[name][:DIGITS_SHOWN] for name in ("weights", "code", "rotax_code") if run.get(name)}
    if run["config"]["data.rai_labels"]:
        settings["labels"] = "given"
    return settings


def _image_marks(run: Run) -> dict[tuple[str, object], str]:
    """Digests of its images, each under its kind and under what the user knows those images by."""
    shaping = (run["config"][f"data.{key}"] for key in ("image_size", "holdout", "contamination"))
    name = benchmark_of(run), class_of(run), *shaping
    if run.get("test_set"):
        return {(kind, name): run[kind][:DIGITS_SHOWN] for kind in SETS if run.get(kind)}
    # A record that names no set has only the images that it drew. Those, or their numbers, can still show two sets.
    draw = *name, str(section(_settings(run), "data.")), bool(run["config"]["data.rai_labels"])
    seed = run["seed"] if run["subset"] or "contaminating_images" in run else None
    return {
        ("images", (*draw, seed)): run.get("data_fingerprint", "")[:DIGITS_SHOWN],
        ("counts", draw): "{train}+{test}".format(**run["counts"]),
    }


def _saw_same_images(run: Run, other: Run) -> bool:
    """The very same test images, and training images from one set."""
    names_sets = run.get("test_fingerprint") and other.get("test_fingerprint")
    fields = ("test_fingerprint", "train_set") if names_sets else ("data_fingerprint",)
    return all(run.get(name) == other.get(name) for name in fields)
