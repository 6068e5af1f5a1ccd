"""Fetching a publisher's file, checked against its SHA-256."""

import os
from pathlib import Path
from typing import NamedTuple

from rotax.errors import UserError
from rotax.system.files import holding
from rotax.system.progress import Progress, say

SECONDS_OF_SILENCE = 30


class Download(NamedTuple):
    url: str
    sha256: str

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(download: Download, directory: Path) -> Path:
    """The file in `directory`. It gets its name there only once it is whole and its checksum is right."""
    if os.path.lexists(target := directory / download.file_name):  # Even a link to a drive that is not mounted stays.
        return target
    import pooch

    say(f"Downloading {download.url} to {directory}")
    try:
        # Of an array of tasks, one downloads and the others wait for it. pooch tells the bar its total.
        with holding(directory / f".{target.name}.lock", target.name), Progress(target.name, 1, "bytes") as progress:
            if not target.is_file():
                downloader = pooch.HTTPDownloader(progress, chunk_size=10**6, timeout=SECONDS_OF_SILENCE)
                pooch.retrieve(download.url, f"sha256:{download.sha256}", target.name, directory, downloader=downloader)
                target.chmod(0o644)  # pooch leaves it private, and a cluster's users share their data.
    except (OSError, ValueError) as error:  # The errors of requests are OSErrors.
        cause = "its checksum is wrong" if "SHA256" in str(error) else str(error).partition("\n")[0]
        remedy = f"Get {download.url} by hand and put it at {target}"
        raise UserError(f"Could not download {target.name}: {cause}. {remedy}.") from error
    return target
