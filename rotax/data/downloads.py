"""Fetching a publisher's file through TFDS's download manager, checked against its SHA-256."""

import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from rotax.errors import UserError
from rotax.progress import Progress, say

SECONDS_TO_ANSWER = 10
MEGABYTE = 10**6


@dataclass(frozen=True)
class Download:
    url: str
    size: int
    sha256: str

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(download: Download, directory: Path) -> Path:
    """The file in `directory`. It gets its name there only once it is whole and its checksum is right."""
    target = directory / download.file_name
    if target.is_file():
        return target
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # TFDS sets no timeout and retries for minutes, so first see whether the server answers at all.
        urllib.request.urlopen(download.url, timeout=SECONDS_TO_ANSWER).close()
        say(f"Downloading {download.url} to {directory}")
        with tempfile.TemporaryDirectory(prefix=".download-", dir=directory) as scratch:
            _download_with_progress(download, Path(scratch)).replace(target)
    except Exception as error:  # TFDS, requests and urllib share no narrower base class.
        cause = "its checksum is wrong" if "Checksum" in type(error).__name__ else str(error).partition("\n")[0]
        raise UserError(
            f"Could not download {download.file_name}: {cause}. Get {download.url} by hand and put it at {target}."
        ) from error
    return target


def _download_with_progress(download: Download, scratch: Path) -> Path:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download.checksums import UrlInfo

    tfds.disable_progress_bar()  # Its bars are not plain lines away from a terminal.
    expected = UrlInfo(tfds.core.utils.Size(download.size), download.sha256, download.file_name)
    manager = tfds.download.DownloadManager(download_dir=scratch, url_infos={download.url: expected})
    pool = ThreadPoolExecutor(1)
    transfer = pool.submit(manager.download, download.url)
    pool.shutdown(wait=False)
    shown = 0
    with Progress(download.file_name, download.size // MEGABYTE, "MB") as progress:
        while wait([transfer], timeout=1).not_done:
            arrived = max(_bytes_in(scratch) // MEGABYTE, shown)
            progress.advance(arrived - shown)
            shown = arrived
    return Path(transfer.result())


def _bytes_in(folder: Path) -> int:
    try:
        return sum(path.stat().st_size for path in folder.rglob("*"))
    except FileNotFoundError:  # TFDS has just renamed the finished file.
        return 0
