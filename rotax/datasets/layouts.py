"""Finding a publisher's files, and saying what was expected when they are not right."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rotax.errors import UserError


@dataclass(frozen=True)
class Layout:
    title: str
    expected: str
    source: str = ""

    def error(self, problem: str) -> UserError:
        where = f" Get it from {self.source}" if self.source else ""
        return UserError(f"{self.title}: {problem}. Expected under data.dir: {self.expected}.{where}")


def find_root(directory: Path, names: tuple[str, ...], holds_data: Callable[[Path], bool]) -> Path | None:
    """The first of `directory/name`, and then `directory` itself, that holds the data."""
    return next(filter(holds_data, (*(directory / name for name in names), directory)), None)
