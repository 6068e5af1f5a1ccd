"""Telling by their files' names which copy of a run or a stage is newer, and what the other lacks.

No clock or version of a store is read, since stores disagree on those. The newer copy is the one that was redone
later, or else is finished, or else has the later whole checkpoint.
"""

import collections
import re

from rotax.workdir import redo

Files = dict[str, int]  # The size of each file of one run or stage, by its name in that folder.

# A store cannot rename a folder at once. A checkpoint counts only while it has this file, which is copied last.
_SEAL = "_CHECKPOINT_METADATA"
_FINISHED = {"run.json", "estimate.safetensors"}
# What `rotax reproduce` keeps. A machine's copy may lack another's figures, so it is sent only once they are joined.
MEASURED = ("reproduction.html", "measured/", "tables/")
_SUMMARIES = ("results.json", "report.html", *MEASURED)
# Hidden files, names that lead out of the workdir, a bucket's folder markers, and half-written checkpoints.
_NOT_WORK = re.compile(r"(^|/)(\.|/|$)|\.orbax-checkpoint-tmp")


def _step(name: str) -> int:
    """Of the checkpoint that a file belongs to; -1 if it belongs to none."""
    found = re.match(r"checkpoints/(\d+)/", name)
    return int(found[1]) if found else -1


def by_folder(sizes: dict[str, int]) -> dict[str, Files]:
    """A workdir's files under such keys as "runs/<name>/". Those outside any run or stage are under ""."""
    folders: dict[str, Files] = collections.defaultdict(dict)
    for path, size in sizes.items():
        folder, name = re.findall(r"(.*\b(?:runs|stages)/[^/]+/)?(.*)", path, re.DOTALL)[0]
        is_whole = _step(name) < 0 or f"{folder}checkpoints/{_step(name)}/{_SEAL}" in sizes
        if is_whole and not _NOT_WORK.search(path):
            folders[folder][name] = size
    return folders


def progress(files: Files) -> tuple[str, bool, int]:
    return redo.redone_at(files), not _FINISHED.isdisjoint(files), max(map(_step, files), default=-1)


def order_of_copying(name: str) -> tuple[bool, bool, int, bool]:
    """A copy that is cut short must not show more progress than it holds. Removal reverses it."""
    return not name.startswith(redo.MARK), name in _FINISHED, _step(name), name.endswith(_SEAL)


def changes(source: Files, target: Files, source_wins_ties: bool) -> tuple[list[str], list[str]]:
    """The files to copy to a target that is not ahead of the source, and then those to remove from it."""
    copies, removals = source.keys() - target.keys(), set()
    is_ahead = progress(source) > progress(target)
    if is_ahead or source_wins_ties:
        # Checkpoints never change. The files beside them are rewritten, and may keep their size.
        rewritten = {name for name in source if name.startswith(_SUMMARIES) or (is_ahead and "/" not in name)}
        resized = {name for name in source if _step(name) < 0 and source[name] != target.get(name)}
        copies |= rewritten | resized
        dropped_steps = set(map(_step, target)) - set(map(_step, source)) - {-1}
        extra = target.keys() - source.keys()
        removals = {name for name in extra if _step(name) in dropped_steps or name == "plan.json"}
    return sorted(copies, key=order_of_copying), sorted(removals, key=order_of_copying, reverse=True)
