"""A workdir's finished runs: reading their records, and writing `results.json` from them."""

import json
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from rotax.errors import UserError
from rotax.system.files import write_json
from rotax.upgrade import upgrade_run

FORMAT = 2
REQUIRED = {"task": str, "dataset": str, "seed": int, "method": str, "budget": str, "metrics": dict}
AGAINST = "_vs_"  # In a metric's name, before that of an outlier set.

Run = dict[str, Any]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def read_runs(workdir: Path | str) -> list[Run]:
    """The finished runs, upgraded, in the order of their folders' names; from results.json if that is all there is."""
    workdir = _existing(workdir)
    runs = [_checked(_read(path), path) for path in sorted(workdir.glob("runs/*/run.json"))]
    if not runs and (path := workdir / "results.json").is_file():
        listed = _read(path).get("runs")
        if not isinstance(listed, list):
            _damaged(path, "it has no list of runs")
        runs = [_checked(run, path) for run in listed]
    if not runs:
        raise UserError(f"{workdir} holds no finished run. Let the experiment finish, or give another workdir.")
    return [upgrade_run(run, workdir) for run in runs]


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


def class_name(run: Run) -> str:
    return str(run.get("normal_class", "all classes"))


def short_class_name(run: Run) -> str:
    """As `data.classes` gave it, which under `data.normal=all-but` names the anomaly."""
    return run.get("anomalous_class") or class_name(run)


def against(metric: str, outlier_set: str) -> str:
    return f"{metric}{AGAINST}{outlier_set}"


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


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
