"""A workdir's finished runs: reading them, and telling which of them repeat one setting."""

import json
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from rotax.config.keys import Role, flatten, role_of, without
from rotax.errors import UserError
from rotax.system.files import write_json
from rotax.workdir.identity import method_departures, used_config

FORMAT = 2
REQUIRED = {"task": str, "dataset": str, "seed": int, "method": str, "budget": str, "metrics": dict}
_STALE_MARKS = {"earlier_code", "changed_code"}
ALL_CLASSES = -1  # The class index of a run that trains on all classes together.
AGAINST = "_vs_"  # In a metric's name, before that of an outlier set.

Run = dict[str, Any]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def read_runs(workdir: Path | str) -> list[Run]:
    """The finished runs, in the order of their folders' names; from results.json if that is all there is."""
    workdir = _existing(workdir)
    runs = [_checked(_read(path), path) for path in sorted(workdir.glob("runs/*/run.json"))]
    if not runs and (path := workdir / "results.json").is_file():
        listed = _read(path).get("runs")
        if not isinstance(listed, list):
            _damaged(path, "it has no list of runs")
        runs = [_checked(run, path) for run in listed]
    if not runs:
        raise UserError(f"{workdir} holds no finished run. Let the experiment finish, or give another workdir.")
    return runs


def read_record(folder: Path) -> Run | None:
    """Of a run that is finished or under way. The plan.json of the latter is a run.json with no results yet."""
    paths = [folder / name for name in ("run.json", "plan.json") if (folder / name).exists()]
    return _read(paths[0]) if paths else None


def read_started_runs(workdir: Path) -> list[Run]:
    records = map(read_record, sorted(_existing(workdir).glob("runs/*")))
    return [record for record in records if record]


def write_results(workdir: Path | str) -> None:
    derive(workdir, lambda runs: write_json(Path(workdir, "results.json"), {"format": FORMAT, "runs": runs}))


def derive(workdir: Path | str, write: Callable[[list[Run]], None]) -> None:
    """Calls `write` with the runs, and again if they changed meanwhile.

    Of several processes that share a workdir, the last to write thus leaves out no run, and none needs a lock.
    """
    written = None
    while (runs := read_runs(workdir)) != written:
        write(runs)
        written = runs


def class_index(run: Run) -> int:
    return run.get("class_index", ALL_CLASSES)


def class_name(run: Run) -> str:
    return str(run.get("normal_class", "all classes"))


def short_class_name(run: Run) -> str:
    """As `data.classes` gave it, which under `data.normal=all-but` names the anomaly."""
    return run.get("anomalous_class") or class_name(run)


def against(metric: str, outlier_set: str) -> str:
    return f"{metric}{AGAINST}{outlier_set}"


def protocol(run: Run) -> str:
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


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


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
        """Its name; for a user's folder, with the path, since each folder has classes of its own."""
        name = self.first["dataset"]
        return f"{name} {self.settings.get('data.dir', '')}".strip() if name == "folder" else name

    @property
    def paths(self) -> dict[str, str]:
        """Where its weights, labels and images lay, by key."""
        used = _flat(used_config(self.first))
        return {key: path for key, path in used.items() if path and role_of(key) is Role.LOCATES}

    @property
    def protocol(self) -> str:
        return protocol(self.first)

    @property
    def benchmark(self) -> str:
        """The data set and the protocol. Figures can be compared only within one."""
        return f"{self.dataset} ({self.protocol})" if self.protocol else self.dataset

    @property
    def class_count(self) -> int:
        """How many classes a complete row would have; 0 where they are joined, or all train together."""
        is_by_class = "class_index" in self.first and "joined_classes" not in self.first
        return self.first.get("class_count", 0) if is_by_class else 0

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
        caveats += method_departures(self.first)
        if any(_STALE_MARKS & run.keys() for run in self.runs):
            caveats.append("made by earlier code")
        if self.first.get("subset"):
            caveats.append("subset of the data")
        if self.outside_data:
            caveats.append("outside data")
        return caveats + [f"{key}={value}" for key, value in self.departures.items() if key not in keys]

    def described(self, *more_caveats: str) -> str:
        remarks = "; ".join([*self.caveats, *more_caveats])
        return f"{self.name} ({remarks})" if remarks else self.name

    @property
    def first_seeds(self) -> list[Run]:
        """One run for each class. Figures made from per-image files show these; the tables hold every seed."""
        return [runs[0] for runs in grouped(self.runs, class_index).values()]

    @property
    def class_names(self) -> dict[int, str]:
        return {class_index(run): short_class_name(run) for run in self.runs}

    def values(self, metric: str) -> dict[int, dict[int, float]]:
        """By class index, then by seed, so that a run found in two workdirs counts once."""
        values: dict[int, dict[int, float]] = {}
        for run in self.runs:
            if isinstance(value := run["metrics"].get(metric), int | float):
                values.setdefault(class_index(run), {}).setdefault(run["seed"], value)
        return values


def into_series(runs: Iterable[Run]) -> list[Series]:
    """Groups runs by setting, in an order that does not depend on the order of the runs."""
    series = []
    for _, namesakes in sorted(grouped(runs, _declared).items()):
        namesakes.sort(key=lambda run: (class_index(run), run["seed"]))
        # Under one name and budget, a recipe may have changed between versions, or the files in a folder.
        counts = {(class_index(run), str(_flat(run.get("counts", {})))) for run in namesakes}
        counts_differ = len(counts) > len({index for index, _ in counts})
        settled = [(_settings(run, with_counts=counts_differ), run) for run in namesakes]
        _tell_images_apart(settled)
        common = set.intersection(*(set(settings.items()) for settings, _ in settled))
        for key, group in sorted(grouped(settled, lambda pair: tuple(sorted(pair[0].items()))).items()):
            members = [run for _, run in group]
            departures = _overrides(members[0]) | dict(item for item in key if item not in common)
            series.append(Series(members, dict(key), departures))
    return series


def _tell_images_apart(settled: list[tuple[dict[str, str], Run]]) -> None:
    """Runs that differ only in their images would otherwise pass for one run, and only one would be shown."""

    def all_but_the_images(pair: tuple[dict[str, str], Run]) -> Hashable:
        settings, run = pair
        return class_index(run), run["seed"], *sorted(settings.items())

    for twins in grouped(settled, all_but_the_images).values():
        if len({run.get("data_fingerprint") for _, run in twins}) > 1:
            for settings, run in twins:
                settings["images"] = str(run.get("data_fingerprint"))[:6]


def _declared(run: Run) -> tuple[str, ...]:
    fields = ("dataset", "task", "method", "budget", "rotation_aware", "variant", "transformations")
    return (
        *(str(run.get(name) or "") for name in (*fields, "subset", "outside_data")),
        protocol(run),
        *(f"{key}={value}" for key, value in _overrides(run).items()),
    )


def _overrides(run: Run) -> dict[str, str]:
    used = used_config(run)
    return {key: value for key, value in _flat(run.get("overrides", {})).items() if key in used}


def _settings(run: Run, with_counts: bool) -> dict[str, str]:
    settings = _flat(used_config(run))
    if run.get("rotation_aware"):
        settings["mask_revision"] = str(run.get("mask_revision", 1))
    if run.get("weights"):
        settings["weights"] = run["weights"][:6]
    if settings.get("data.rai_labels"):
        settings["labels"] = "given"  # They are part of a run's data, wherever their file lies.
    if with_counts:
        settings |= _flat(run.get("counts", {}), "counts.")
    if settings.get("system.precision") == "auto":  # The first release recorded that. The hardware tells which.
        on_accelerator = re.match(r"\d+ x ", run.get("hardware", ""))
        settings["system.precision"] = "bfloat16" if on_accelerator else "float32"
    # Weights, labels and benchmarks are the same wherever they lie. A user's folder is known only by its path.
    place = {"data.dir": settings["data.dir"]} if run["dataset"] == "folder" else {}
    return without(settings, Role.SELECTS, Role.MEASURES, Role.LOCATES, Role.HARDWARE) | place


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    return {key: str(value) for key, value in sorted(flatten(tree, prefix).items())}


def _existing(workdir: Path | str) -> Path:
    if not Path(workdir).is_dir():
        raise UserError(f"{workdir} is not a folder. Give the --workdir of an experiment.")
    return Path(workdir)


def _read(path: Path) -> dict[str, Any]:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"it holds {constant}")

    try:
        content = json.loads(path.read_bytes(), parse_constant=refuse)
    except ValueError as error:
        _damaged(path, str(error))
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        _damaged(path, "it states no format")
    if content["format"] > FORMAT:
        raise UserError(f"{path} has format {content['format']}, and this rotax reads {FORMAT}. Upgrade rotax.")
    return content


def _checked(run: Any, path: Path) -> Run:
    for name, kind in REQUIRED.items():
        if not isinstance(run, dict) or not isinstance(run.get(name), kind):
            _damaged(path, f"a run has no valid {name!r}")
    return run


def _damaged(path: Path, reason: str) -> NoReturn:
    raise UserError(f"{path} is damaged: {reason}. Delete it and run the experiment again.")
