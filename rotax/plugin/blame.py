"""Turning an error in a user's own code into a message that says where it arose."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

from rotax.errors import UserError


@contextlib.contextmanager
def blaming(plugin: str, doing: str) -> Iterator[None]:
    """`plugin` is the name of its file, whose innermost line in the traceback is quoted."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).name == plugin]
        where = f", at line {frames[-1].lineno}" if frames else ""
        raise UserError(f"The plug-in {plugin} failed while {doing}{where}: {type(error).__name__}: {error}") from error
