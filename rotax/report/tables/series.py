"""Telling which runs repeat one setting, and so make one row of a table.

A class is known by its name. Runs share a row only if they agree in their settings, their code and the set that
their images were drawn from, so that a cell is a mean over seeds and nothing else.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rotax.config.keys import Role, flatten, role_of, without
from rotax.report.tables.summaries import Values
from rotax.upgrade import upgrade_run
from rotax.version import __version__
from rotax.workdir.identity import method_departures, used_config
from rotax.workdir.results import Run, grouped, short_class_name

WHOLE_SET = ""  # In place of a class, for a run that trains on all classes together.
SETS = ("train_set", "test_set", "label_set")
IMAGE_MARKS = (*SETS, "images", "counts.")  # The settings by which rows of other images differ.
STALE = "made by earlier code"
DIGITS_SHOWN = 6  # Of a digest.


def class_of(run: Run) -> str:
    return short_class_name(run) if "class_index" in run else WHOLE_SET


def benchmark_of(run: Run) -> str:
    """The data set and the protocol. Figures can be compared only within one."""
    return f"{_dataset(run)} ({_protocol(run)})" if _protocol(run) else _dataset(run)


@dataclass(frozen=True)
class Series:
    """Runs that differ in class and seed alone: one row of a table."""

    runs: Sequence[Run]  # By class, then by seed.
    settings: Mapping[str, str]  # Everything that decides the figures, by dotted key.
    departures: Mapping[str, str]  # The settings that tell it from its budget's recipe, or from a namesake.

    @property
    def first(self) -> Run:
        return self.runs[0]

    @property
    def dataset(self) -> str:
        return _dataset(self.first)

    @property
    def benchmark(self) -> str:
        return benchmark_of(self.first)

    @property
    def paths(self) -> dict[str, str]:
        """Where its weights, labels and images lay, by key."""
        used = _flat(used_config(self.first))
        return {key: path for key, path in used.items() if path and role_of(key) is Role.LOCATES}

    @property
    def class_count(self) -> int:
        """How many classes a complete row would have; 0 where they are joined, or all train together."""
        is_by_class = "class_index" in self.first and "joined_classes" not in self.first
        return max(run.get("class_count", 0) for run in self.runs) if is_by_class else 0

    @property
    def masked(self) -> bool:
        return bool(self.first.get("rotation_aware"))

    @property
    def outside_data(self) -> bool:
        return bool(self.first.get("outside_data"))

    @property
    def transformations(self) -> str:
        return self.first.get("transformations", "rotation")

    @property
    def name(self) -> str:
        if self.first["task"] == "transformations":
            return f"stage II ({self.transformations}) {self.first.get('variant', '')}".strip()
        return f"{self.first['method']} {self.first.get('variant') or ('+ mask' if self.masked else '')}".strip()

    @property
    def caveats(self) -> list[str]:
        """Each way in which this is not the published recipe, from scratch, on all the images."""
        return self.caveats_without(())

    def caveats_without(self, keys: Collection[str]) -> list[str]:
        caveats = [] if self.first["budget"] == "paper" else [f"{self.first['budget']} budget"]
        if self.first["budget"] == "paper":  # Any other has dozens.
            caveats += method_departures(self.first)
        if (release := self.first.get("versions", {}).get("rotax", __version__)) != __version__:
            caveats.append(f"rotax {release}")
        if any("earlier_code" in run or "changed_code" in run for run in self.runs):
            caveats.append(STALE)
        if self.first.get("subset"):
            caveats.append("subset of the data")
        if self.outside_data:
            caveats.append("outside data")
        if left_out := max(run.get("left_out", 0) for run in self.runs):
            caveats.append(f"test images left out as trained on: {'up to ' if self.runs[1:] else ''}{left_out}")
        return caveats + [f"{key}={value}" for key, value in self.departures.items() if key not in keys]

    def unlike(self, other: "Series") -> list[str]:
        """What a reader of the other's caveats would not know of this one, or would wrongly assume."""
        differences = [caveat for caveat in self.caveats if caveat not in other.caveats]
        if self.first["budget"] == "paper" != other.first["budget"]:
            differences.append("paper budget")
        for key, value in other.departures.items():
            if key not in self.departures and self.settings.get(key, value) != value:
                differences.append(f"{key}={self.settings[key]}")
        if self.settings.get("rotax_code") != other.settings.get("rotax_code"):
            differences.append("other code of rotax")
        return differences

    def described(self, *more_caveats: str) -> str:
        remarks = "; ".join([*self.caveats, *more_caveats])
        return f"{self.name} ({remarks})" if remarks else self.name

    @property
    def first_seeds(self) -> list[Run]:
        """One run for each class. Figures made from per-image files show these; the tables hold every seed."""
        return [runs[0] for runs in grouped(self.runs, class_of).values()]

    @property
    def classes(self) -> dict[str, int]:
        """The index that each had in its set. It orders columns, and finds a class in a published row."""
        return {class_of(run): run.get("class_index", 0) for run in self.runs}

    def measuring(self, metric: str) -> dict[tuple[str, int], Run]:
        """By class and seed, so that a run found in two workdirs counts once. The latest wins."""
        return {(class_of(run), run["seed"]): run for run in self.runs if run["metrics"].get(metric) is not None}

    def values(self, metric: str) -> Values:
        values: Values = {}
        for (name, seed), run in self.measuring(metric).items():
            values.setdefault(name, {})[seed] = run["metrics"][metric]
        return values

    def minus(self, baseline: "Series", metric: str) -> Values:
        """The differences between the runs that have the same class, seed and images."""
        differences: Values = {}
        partners = baseline.measuring(metric)
        for (name, seed), run in self.measuring(metric).items():
            if (partner := partners.get((name, seed))) and _saw_same_images(run, partner):
                differences.setdefault(name, {})[seed] = run["metrics"][metric] - partner["metrics"][metric]
        return differences


def into_series(runs: Iterable[Run]) -> list[Series]:
    """Groups runs by setting. Rows that differ in nothing that the user set are in the order in which they ran."""
    runs = [upgrade_run(run) for run in runs]
    runs.sort(key=lambda run: (run.get("class_index", 0), class_of(run), run["seed"], _time(run)))
    disputed = _disputed_sets(runs)
    series = []
    for _, namesakes in sorted(grouped(runs, _declared).items()):
        settled = [(_settings(run) | _set_marks(run, disputed), run) for run in namesakes]
        _mark_images_of_unknown_sets(settled)
        common = set.intersection(*(set(settings.items()) for settings, _ in settled))
        rows = []
        for key, group in sorted(grouped(settled, lambda pair: tuple(sorted(pair[0].items()))).items()):
            members = [run for _, run in group]
            uncommon = {name: value for name, value in key if (name, value) not in common}
            rows.append(
                Series(members, dict(key), _overrides(members[0]) | uncommon | _set_marks(members[0], disputed))
            )
        series += sorted(rows, key=lambda row: min(map(_time, row.runs)))
    return series


def _time(run: Run) -> str:
    return run.get("finished") or ""


def _dataset(run: Run) -> str:
    """Its name; for a user's folder, with the path, since each folder has classes of its own."""
    path = run["config"]["data.dir"]
    return f"folder {path}".strip() if run["dataset"] == "folder" else run["dataset"]


def _protocol(run: Run) -> str:
    """In words; empty for one class against the rest."""
    words = []
    if "joined_classes" in run:
        words.append("joined classes")
    if "anomalous_class" in run:
        words.append("each column's class the anomaly")
    if "outliers" in run:
        outliers = f"against {' and '.join(run['outliers'])}"
        words.append(outliers if "class_index" in run else f"unlabelled, {outliers}")
    return ", ".join(words)


def _has_unknown_code(run: Run) -> bool:
    """`changed_code` marks only the runs that were asked for again, so it divides none that name their code."""
    return "earlier_code" in run or ("changed_code" in run and "rotax_code" not in run)


def _declared(run: Run) -> tuple[str, ...]:
    fields = ("dataset", "task", "method", "budget", "rotation_aware", "variant", "transformations")
    return (
        *(str(run.get(name) or "") for name in (*fields, "subset", "outside_data")),
        _protocol(run),
        STALE if _has_unknown_code(run) else "",
        *(f"{key}={value}" for key, value in _overrides(run).items()),
    )


def _overrides(run: Run) -> dict[str, str]:
    used = used_config(run)
    return {key: value for key, value in _flat(run.get("overrides", {})).items() if key in used}


def _settings(run: Run) -> dict[str, str]:
    used = _flat(used_config(run))
    settings = without(used, Role.SELECTS, Role.MEASURES, Role.LOCATES, Role.HARDWARE)
    settings |= {name: run[name][:DIGITS_SHOWN] for name in ("weights", "code", "rotax_code") if run.get(name)}
    if used.get("data.rai_labels"):
        settings["labels"] = "given"  # They are part of a run's data, wherever their file lies.
    if run["dataset"] == "folder":  # Weights, labels and benchmarks are the same wherever they lie.
        settings["data.dir"] = used["data.dir"]
    return settings


def _disputed_sets(runs: Sequence[Run]) -> set[str]:
    """The digests of the sets of images that go by the same name as another."""

    def name_of_set(run: Run) -> tuple[object, ...]:
        used = used_config(run)
        shaping = (used.get(f"data.{key}") for key in ("image_size", "holdout", "contamination", "no_up_class"))
        return benchmark_of(run), class_of(run), *shaping

    disputed = set()
    for alike in grouped(runs, name_of_set).values():
        for field in SETS:
            digests = {run[field] for run in alike if run.get(field)}
            disputed |= digests if len(digests) > 1 else set()
    return disputed


def _set_marks(run: Run, disputed: set[str]) -> dict[str, str]:
    return {field: run[field][:DIGITS_SHOWN] for field in SETS if run.get(field) in disputed}


def _mark_images_of_unknown_sets(settled: list[tuple[dict[str, str], Run]]) -> None:
    """A record may name only the images that its seed drew. Those, or their numbers, can still show two sets."""
    for alike in grouped(settled, lambda pair: tuple(sorted(pair[0].items()))).values():
        by_class = grouped(alike, lambda pair: class_of(pair[1])).values()
        doubtful = [pairs for pairs in by_class if not all(run.get("test_set") for _, run in pairs)]
        if any(len({str(_flat(run.get("counts", {}))) for _, run in pairs}) > 1 for pairs in doubtful):
            for settings, run in alike:
                settings |= _flat(run.get("counts", {}), "counts.")
        for pairs in doubtful:
            twins = grouped((run for _, run in pairs), _draw).values()
            if any(len({run.get("data_fingerprint") for run in runs}) > 1 for runs in twins):
                for settings, run in pairs:
                    settings["images"] = str(run.get("data_fingerprint"))[:DIGITS_SHOWN]


def _draw(run: Run) -> tuple[object, ...]:
    """Runs of one set that agree in this have the same images."""
    depends_on_seed = run.get("subset") or "contaminating_images" in run
    return run["seed"] if depends_on_seed else None, *_flat(run.get("counts", {})).items()


def _saw_same_images(run: Run, other: Run) -> bool:
    """The very same test images, and training images from one set."""
    if run.get("test_fingerprint") and other.get("test_fingerprint"):
        return all(run.get(field) == other.get(field) for field in ("test_fingerprint", "train_set"))
    has_labels = {bool(used_config(each).get("data.rai_labels")) for each in (run, other)}
    if len(has_labels) > 1 and run["dataset"] != "folder":  # The one digest of all the data covers the labels too.
        return run.get("counts") == other.get("counts")
    return run.get("data_fingerprint") == other.get("data_fingerprint")


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    return {key: str(value) for key, value in sorted(flatten(tree, prefix).items())}
