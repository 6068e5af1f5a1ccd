"""Telling a URL from a path, so that `gs://bucket` never becomes a local folder named `gs:`."""

import os
import re
from pathlib import Path

from rotax.errors import UserError

# pathlib makes one slash of the two. A scheme of a single letter is a Windows drive.
_SCHEME = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+:/")


def is_url(place: str | os.PathLike[str]) -> bool:
    return bool(_SCHEME.match(os.fspath(place).replace(os.sep, "/")))


def as_url(place: str | os.PathLike[str]) -> str:
    """With the slash put back that pathlib took. Whatever follows `file:/` is an absolute path."""
    text = os.fspath(place).replace(os.sep, "/")
    return re.sub(r":/(?!/)", ":///" if text.startswith("file:") else "://", text, count=1)


def local_path(place: str | os.PathLike[str]) -> Path:
    """The path that a user means, with ~ for their home."""
    if is_url(place):
        raise UserError(f"{as_url(place)} is a URL. Only an experiment's workdir can be one: give a local path here.")
    return Path(os.path.expanduser(place))  # noqa: PTH111 (pathlib's own raises for a file named ~draft.png)
