"""The errors that rotax explains to its user, and how a command ends on them."""

import contextlib
import difflib
import os
import sys
from collections.abc import Iterable, Iterator


class UserError(ValueError):
    """A wrong path, file, flag or setting. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """Work that began with valid input and could not finish: a diverged loss, a full disk, too little memory."""


def unknown(kind: str, name: object, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest valid one."""
    names = list(known)
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listing = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return UserError(f"Unknown {kind} {name!r}.{hint} Choose from: {listing}.")


def let_stdout_go() -> None:
    """Once its reader has gone, so that no later write or flush fails."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _in_words(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    """Ends a command with a message and no traceback: status 2 for a user's mistake, 1 for a failed run."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # A reader such as `head` has had enough.
        let_stdout_go()
        sys.exit(141)
    except (UserError, RunError, OSError) as error:
        print(f"rotax: error: {_in_words(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except KeyboardInterrupt:
        print("rotax: interrupted.", file=sys.stderr)
        sys.exit(130)
