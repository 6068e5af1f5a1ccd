"""A workdir's copy in any store that fsspec knows, such as `gs://`, which outlives the machine.

Work is always done in a local folder, since Orbax and the locks need a real file system. Each run or stage is
copied from the side on which it has got further, and never the other way; `listings` says which side that is. Files
pass through `.staging`, so that training may drop a checkpoint during its upload, and Orbax never sees a step's
folder before its files have come.
"""

import contextlib
import dataclasses
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import fsspec
import platformdirs
from fsspec.implementations.local import LocalFileSystem

from rotax.errors import RunError, UserError
from rotax.system.digests import digest
from rotax.system.files import as_url, is_url, local_path, replacing
from rotax.system.progress import warn
from rotax.workdir import listings, redo


def _raise_unless_gone(error: OSError) -> None:
    """A folder that cannot be listed must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError):
        raise error


@dataclasses.dataclass(frozen=True)
class _Side:
    """The local folder, or its mirror."""

    store: fsspec.AbstractFileSystem
    root: str

    def listing(self) -> dict[str, listings.Files]:
        if not isinstance(self.store, LocalFileSystem):
            found = self.store.find(self.root, detail=True)
            return listings.by_folder({path.removeprefix(f"{self.root}/"): found[path]["size"] for path in found})
        sizes = {}
        # Neither fsspec nor pathlib would follow a link to a folder.
        for folder, _, names in os.walk(self.root, onerror=_raise_unless_gone, followlinks=True):
            for name in names:
                path = Path(folder, name)
                with contextlib.suppress(FileNotFoundError):
                    sizes[path.relative_to(self.root).as_posix()] = path.stat().st_size
        return listings.by_folder(sizes)

    def try_writing(self) -> None:
        """Makes no bucket and no parent folder, since a missing one is mistyped or not mounted."""
        if "/" in self.root and not self.store.exists(self.root):
            with contextlib.suppress(FileExistsError):  # Another process was quicker.
                self.store.mkdir(self.root, create_parents=False)
        self.store.pipe_file(probe := f"{self.root}/.{uuid.uuid4().hex}.part", b"")
        self.store.rm_file(probe)

    def get(self, folder: str, names: list[str], staging: Path) -> None:
        for name in names:
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            self.store.get_file(f"{self.root}/{folder}{name}", str(staging / name))

    def put(self, folder: str, names: list[str], staging: Path) -> None:
        for name in names:
            if isinstance(self.store, LocalFileSystem):  # Unlike a bucket, a disk would show a part of a file.
                root = Path(self.root).resolve(strict=True)  # A drive that has gone must not be made again.
                with replacing(root / folder / name) as scratch:
                    shutil.move(staging / name, scratch, copy_function=shutil.copyfile)
            else:
                self.store.put_file(str(staging / name), f"{self.root}/{folder}{name}")
                (staging / name).unlink()

    def remove(self, folder: str, names: list[str]) -> None:
        for name in names:
            self.store.rm_file(f"{self.root}/{folder}{name}")
            if isinstance(self.store, LocalFileSystem):  # Orbax would take an emptied folder for a checkpoint.
                with contextlib.suppress(OSError):
                    for parent in Path(name).parents[:-1]:
                        Path(self.root, folder, parent).rmdir()


@dataclasses.dataclass(frozen=True)
class Mirror:
    folder: Path
    url: str

    @contextlib.contextmanager
    def _session(self, action: str) -> Iterator[tuple[_Side, _Side, Path]]:
        """The local side, the remote one, and a local folder for the files that are on their way."""
        staging = self.folder / ".staging"
        with redo.no_other_copying(self.folder):
            try:
                store, root = fsspec.url_to_fs(self.url)
                store.invalidate_cache()
                yield _Side(LocalFileSystem(), str(self.folder)), _Side(store, root.rstrip("/")), staging
            except Exception as error:  # Each store's client has errors of its own.
                raise RunError(f"Could not {action} {self.url}: {type(error).__name__}: {error}") from error
            finally:
                shutil.rmtree(staging, ignore_errors=True)

    def check_writable(self) -> None:
        """Before any training, which would otherwise be lost with the machine."""
        try:
            with self._session("write to") as (_, remote, _):
                remote.try_writing()
        except RunError as error:
            remedy = "Check that its bucket or parent folder exists, and that you may write there."
            raise UserError(f"{error}. {remedy}") from error

    def pull(self, wanted: Callable[[str], bool] = lambda name: True) -> None:
        """Fetches those of the `wanted` files that are missing or older here."""
        with self._session("read") as (local, remote, staging):
            here = local.listing()
            for folder, theirs in remote.listing().items():
                mine = here[folder]
                selected = {name for name in theirs | mine if wanted(folder + name)}
                if not selected or listings.progress(mine) > listings.progress(theirs):
                    continue
                if redo.redone_at(theirs) != redo.redone_at(mine):
                    redo.move_aside(self.folder / folder, self.folder / "set_aside" / redo.redone_at(theirs))
                    mine = {}
                copies, removals = listings.changes(theirs, mine, source_wins_ties=False)
                copies = [name for name in copies if name in selected]
                remote.get(folder, copies, staging)
                local.put(folder, copies, staging)
                local.remove(folder, [name for name in removals if name in selected])

    def pull_records(self) -> None:
        """Everything but the stages, which are large and wait until a run needs them."""
        self.pull(lambda name: not name.startswith(("stages/", "set_aside/")) or name.endswith("/history.json"))

    def push(self, *, measured: bool = False) -> None:
        """Brings the store up to date, except where another machine has got further.

        The `measured` figures and their tables replace the store's, so the caller must have joined those to them.
        """
        with self._session("write to") as (local, remote, staging):
            remote.try_writing()
            here, there = local.listing(), remote.listing()
            # What was set aside goes before what replaces it, and a stage before the run that rests on it.
            for folder in sorted(here, key=lambda it: (it.startswith("set_aside/"), it), reverse=True):
                mine, theirs = here[folder], there[folder]
                if listings.progress(theirs) > listings.progress(mine):
                    continue
                if redo.redone_at(mine) != redo.redone_at(theirs):
                    remote.remove(folder, sorted(theirs, key=listings.order_of_copying, reverse=True))
                    theirs = {}
                copies, removals = listings.changes(mine, theirs, source_wins_ties=True)
                copies = [name for name in copies if measured or not name.startswith(listings.MEASURED)]
                # The upload reads from a copy, since training may drop a checkpoint before it has ended.
                try:
                    local.get(folder, copies, staging)
                except FileNotFoundError:  # Training has just dropped one, and pushes again when its stage ends.
                    continue
                remote.put(folder, copies, staging)
                remote.remove(folder, removals)

    @contextlib.contextmanager
    def fetched(self, wanted: Callable[[str], bool]) -> Iterator[Path]:
        """A scratch folder with the `wanted` files as the store has them now."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".") as scratch:
            Mirror(Path(scratch), self.url).pull(wanted)
            yield Path(scratch)

    def push_or_warn(self) -> None:
        """In the middle of the work, where the next push can make up for this one."""
        try:
            self.push()
        except RunError as error:
            warn(f"{error}. For now the newest work is only in {self.folder}.")


def open_workdir(workdir: str | os.PathLike[str], mirror: str = "") -> tuple[Path, Mirror | None]:
    """The local folder to work in, and its mirror if `workdir` is a URL or one is named."""
    if is_url(workdir) and mirror:
        raise UserError(f"The workdir {as_url(workdir)} is a URL already. Leave out system.mirror.")
    if not is_url(workdir) and not mirror:
        return local_path(workdir).absolute(), None
    place = mirror or workdir
    url = as_url(place).rstrip("/") if is_url(place) else str(local_path(place).absolute())
    try:
        fsspec.get_filesystem_class(fsspec.utils.get_protocol(url))
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot use {url}: {error}.") from error
    if not mirror:
        cache = platformdirs.user_cache_path("rotax") / "workdirs" / digest(url)
        return cache, Mirror(cache, url)
    folder = local_path(workdir).absolute()
    copy = Path(url.removeprefix("file://")).resolve()
    if copy.is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(copy):
        raise UserError(f"system.mirror and the workdir {folder} lie one within the other. Choose another place.")
    return folder, Mirror(folder, url)


@contextlib.contextmanager
def readable_workdir(workdir: str | os.PathLike[str], wanted: Callable[[str], bool]) -> Iterator[Path]:
    """A local folder to read. Of a URL, it holds the `wanted` files as the store has them now."""
    folder, mirror = open_workdir(workdir)
    if not mirror:
        yield folder
        return
    with mirror.fetched(wanted) as fetched:
        if not any(fetched.glob("[!.]*")):
            raise UserError(f"There is no workdir at {mirror.url}. Check the URL.")
        yield fetched
