"""A workdir's copy in any store that fsspec knows, such as `gs://`, which outlives the machine.

Work is always done in a local folder, since Orbax and the locks need a real file system. A ledger there holds both
versions of each file as it was last copied, which tells this side's changes from the other's.
"""

import contextlib
import dataclasses
import json
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import fsspec
import platformdirs

from rotax.errors import RunError, UserError
from rotax.system.digests import digest
from rotax.system.files import as_url, holding, is_url, local_path, replacing, write_json
from rotax.system.progress import warn

Ledger = dict[str, tuple[int, str]]  # From a file's name to its local time of change and its remote version.

# A store cannot rename a folder at once. A checkpoint counts only while it has this file, which is copied last.
_SEAL = "_CHECKPOINT_METADATA"
# These say that something is finished, so they follow everything else.
_COPIED_LAST = (_SEAL, "estimate.safetensors", "run.json", "results.json")


def _checkpoint_of(name: str) -> str:
    """The folder of the checkpoint that a file belongs to; empty if it belongs to none."""
    before, found, after = name.partition("/checkpoints/")
    return f"{before}{found}{after.partition('/')[0]}" if found else ""


def _is_work(name: str) -> bool:
    """Locks, the ledger and half-written files are not."""
    return not PurePosixPath(name).name.startswith(".") and ".orbax-checkpoint-tmp" not in name


def _order_of_copying(name: str) -> int:
    file_name = PurePosixPath(name).name
    return _COPIED_LAST.index(file_name) if file_name in _COPIED_LAST else -1


@dataclasses.dataclass(frozen=True)
class Mirror:
    folder: Path
    url: str
    is_home: bool  # The workdir lives at the URL, and `folder` is only a cache of it.

    @contextlib.contextmanager
    def _session(self) -> Iterator[tuple[fsspec.AbstractFileSystem, str, Ledger]]:
        ledger_file = self.folder / f".mirror-{digest(self.url)}.json"
        with holding(self.folder / ".mirror.lock", f"the copy of {self.url}"):
            entries = json.loads(ledger_file.read_text()) if ledger_file.exists() else {}
            ledger: Ledger = {name: tuple(versions) for name, versions in entries.items()}
            try:
                store, root = fsspec.url_to_fs(self.url)
                store.invalidate_cache()
                yield store, root.rstrip("/"), ledger
            except Exception as error:  # Each store's client has errors of its own.
                raise RunError(f"Could not reach {self.url}: {type(error).__name__}: {error}") from error
            finally:
                write_json(ledger_file, ledger)

    def check_writable(self) -> None:
        """Before any training, which would otherwise be lost with the machine."""
        try:
            with self._session() as (store, root, _):
                store.makedirs(root, exist_ok=True)
                store.pipe_file(probe := f"{root}/.{uuid.uuid4().hex}.part", b"")
                store.rm_file(probe)
        except RunError as error:
            raise UserError(f"{error}. Check the URL, and that you may write there.") from error

    def pull(self, wanted: Callable[[str], bool] = lambda name: True) -> None:
        """Fetches those of the `wanted` files that have changed in the store."""
        with self._session() as (store, root, ledger):
            found = {path.removeprefix(root).lstrip("/") for path in store.find(root)}
            sealed = {name for name in found if not _checkpoint_of(name) or f"{_checkpoint_of(name)}/{_SEAL}" in found}
            for name in [name for name in ledger if wanted(name) and name not in sealed]:
                # A folder of the user's own loses nothing to an emptied store, and is copied there again.
                if self.is_home:
                    _remove(self.folder, name)
                del ledger[name]
            fresh = {}
            for name in filter(wanted, filter(_is_work, sealed)):
                version = store.ukey(f"{root}/{name}")
                if name not in ledger or ledger[name][1] != version or not (self.folder / name).exists():
                    fresh[name] = version
            # Orbax takes any folder with a step's name for a whole checkpoint, so none is placed before all have come.
            with contextlib.ExitStack() as arriving:
                for name in fresh:
                    if ".." in PurePosixPath(name).parts:
                        raise ValueError(f"it lists {name}, which lies outside the workdir")
                    store.get_file(f"{root}/{name}", str(arriving.enter_context(replacing(self.folder / name))))
            ledger |= {name: ((self.folder / name).stat().st_mtime_ns, version) for name, version in fresh.items()}

    def pull_records(self) -> None:
        """Everything but the stages, which are large and wait until a run needs them."""
        self.pull(lambda name: not name.startswith(("stages/", "set_aside/")) or name.endswith("/history.json"))

    def push(self) -> None:
        """Copies what has changed here, and then removes from the store what has been removed here."""
        with self._session() as (store, root, ledger):
            names = {path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*") if path.is_file()}
            for name in sorted(filter(_is_work, names), key=_order_of_copying):
                with contextlib.suppress(FileNotFoundError):  # Another process has just dropped an old checkpoint.
                    changed_at = (self.folder / name).stat().st_mtime_ns
                    if name not in ledger or ledger[name][0] != changed_at:
                        ledger[name] = changed_at, _upload(store, self.folder / name, f"{root}/{name}")
            for name in sorted(ledger.keys() - names, key=_order_of_copying, reverse=True):
                with contextlib.suppress(FileNotFoundError):
                    store.rm_file(f"{root}/{name}")
                del ledger[name]

    def push_or_warn(self) -> None:
        """In the middle of training, where the next push can make up for this one."""
        try:
            self.push()
        except RunError as error:
            warn(f"{error}. The work goes on in {self.folder}.")


def _upload(store: fsspec.AbstractFileSystem, file: Path, target: str) -> str:
    """Under a scratch name first, so that the store never holds part of a file. Returns the store's version of it."""
    parent = target.rpartition("/")[0]
    store.makedirs(parent, exist_ok=True)
    store.put_file(str(file), scratch := f"{parent}/.{uuid.uuid4().hex}.part")
    store.mv(scratch, target)
    return store.ukey(target)


def _remove(folder: Path, name: str) -> None:
    """With the folders that this empties, since Orbax would take an empty one for a checkpoint."""
    (folder / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        for parent in PurePosixPath(name).parents[:-1]:
            (folder / parent).rmdir()


def open_workdir(workdir: str | os.PathLike[str], mirror: str = "") -> tuple[Path, Mirror | None]:
    """The local folder to work in, and its mirror if `workdir` is a URL or one is named."""
    if is_url(workdir) and mirror:
        raise UserError(f"The workdir {as_url(workdir)} is a URL already. Leave out system.mirror.")
    if not is_url(workdir) and not mirror:
        return local_path(workdir).absolute(), None
    url = as_url(mirror or workdir).rstrip("/") if is_url(mirror or workdir) else str(local_path(mirror).absolute())
    try:
        fsspec.get_filesystem_class(fsspec.utils.get_protocol(url))
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot use {url}: {error}.") from error
    if not mirror:
        cache = platformdirs.user_cache_path("rotax") / "workdirs" / digest(url)
        return cache, Mirror(cache, url, is_home=True)
    folder = local_path(workdir).absolute()
    copy = Path(url.removeprefix("file://")).resolve()
    if copy.is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(copy):
        raise UserError(f"system.mirror and the workdir {folder} lie one within the other. Choose another place.")
    return folder, Mirror(folder, url, is_home=False)


def fetched_workdir(workdir: str | os.PathLike[str], wanted: Callable[[str], bool]) -> Path:
    """A workdir to read. Of one at a URL, the `wanted` files are fetched."""
    folder, mirror = open_workdir(workdir)
    if mirror:
        mirror.pull(wanted)
        if not any(folder.glob("[!.]*")):
            raise UserError(f"There is no workdir at {mirror.url}. Check the URL.")
    return folder
