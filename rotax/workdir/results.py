"""A workdir's runs: reading their records, which are upgraded on the way, and writing `results.json` from them."""

import json
import numbers
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from rotax.errors import UserError
from rotax.system.files import holding, write_json
from rotax.upgrade.runs import upgrade_run

FORMAT = 2
REQUIRED = {"task": str, "dataset": str, "seed": int, "method": str, "variant": str, "budget": str, "overrides": dict}
REQUIRED |= {"rotation_aware": bool, "subset": bool, "outside_data": bool, "counts": dict, "stages": list, "dir": str}
OF_A_FINISHED_RUN = {"metrics": dict, "warnings": list, "versions": dict, "hardware": str, "seconds": numbers.Real}

Run = dict[str, Any]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def read_runs(workdir: Path) -> list[Run]:
    """The finished runs, in the order of their folders' names; from results.json if that is all there is."""
    if not workdir.is_dir():
        raise UserError(f"{workdir} is not a folder. Give the --workdir of an experiment.")
    runs = [_upgraded(_read(path), path, workdir) for path in sorted(workdir.glob("runs/*/run.json"))]
    if not runs and (path := workdir / "results.json").is_file():
        runs = [_upgraded(run, path, workdir) for run in _read(path).get("runs") or []]
    if not runs:
        raise UserError(f"{workdir} holds no finished run. Let the experiment finish, or give another workdir.")
    return runs


def read_record(folder: Path) -> Run | None:
    """Of a run that is finished or under way. The plan.json of the latter is a run.json with no results yet."""
    paths = [folder / name for name in ("run.json", "plan.json") if (folder / name).exists()]
    return _upgraded(_read(paths[0]), paths[0], folder.parent.parent) if paths else None


def read_started_runs(workdir: Path) -> list[Run]:
    return [record for record in map(read_record, sorted(workdir.glob("runs/*"))) if record]


def write_results(workdir: Path) -> None:
    """Of several processes that share a workdir, the last to write is the last to read, and so leaves out no run."""
    with holding(workdir / ".results.lock", "results.json"):
        write_json(workdir / "results.json", {"format": FORMAT, "runs": read_runs(workdir)})


def class_name(run: Run) -> str:
    return run.get("normal_class", "all classes")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes(), parse_constant=lambda name: _damaged(path, f"it holds {name}"))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        _damaged(path, str(error))
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        _damaged(path, "it states no format")
    if content["format"] > FORMAT:
        raise UserError(f"{path} has format {content['format']}, and this rotax reads {FORMAT}. Upgrade rotax.")
    return content


def _upgraded(run: Any, path: Path, workdir: Path) -> Run:
    for name, kind in (REQUIRED if path.name == "plan.json" else REQUIRED | OF_A_FINISHED_RUN).items():
        if not isinstance(run, dict) or not isinstance(run.get(name), kind):
            _damaged(path, f"a run has no valid {name!r}")
    return upgrade_run(run, workdir)


def _damaged(path: Path, reason: str) -> NoReturn:
    raise UserError(f"{path} is damaged: {reason}. Delete it and run the experiment again.")
