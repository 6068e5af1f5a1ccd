"""Fetching a publisher's file, checked against its SHA-256."""

from dataclasses import dataclass
from pathlib import Path

from rotax.errors import UserError
from rotax.system.files import holding
from rotax.system.progress import Progress, say

SECONDS_OF_SILENCE = 30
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
        # Of an array of tasks, one downloads and the others wait for it.
        with holding(directory / f".{download.file_name}.lock", download.file_name):
            if not target.is_file():
                _retrieve(download, target)
    except (OSError, ValueError) as error:  # The errors of requests are OSErrors.
        cause = "its checksum is wrong" if "SHA256" in str(error) else str(error).partition("\n")[0]
        raise UserError(
            f"Could not download {download.file_name}: {cause}. Get {download.url} by hand and put it at {target}."
        ) from error
    return target


def _retrieve(download: Download, target: Path) -> None:
    import pooch

    say(f"Downloading {download.url} to {target.parent}")
    with Progress(download.file_name, download.size, "bytes") as progress:
        downloader = pooch.HTTPDownloader(progress, chunk_size=MEGABYTE, timeout=SECONDS_OF_SILENCE)
        checksum = f"sha256:{download.sha256}"
        pooch.retrieve(download.url, checksum, target.name, target.parent, downloader=downloader)
    target.chmod(0o644)  # pooch leaves it private, and a cluster's users share their data.
