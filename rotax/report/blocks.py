"""What a page is made of. Every string is plain text: whoever renders a block escapes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Tone = Literal["plain", "good", "warning", "bad"]


@dataclass(frozen=True)
class Note:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Tile:
    """One of the few figures that a reader should see first."""

    value: str
    label: str
    tone: Tone = "plain"
    detail: str = ""


@dataclass(frozen=True)
class Facts:
    facts: Mapping[str, str]


@dataclass(frozen=True)
class Number:
    value: float
    deviation: float | None = None
    decimals: int = 1
    signed: bool = False
    mark: str = ""  # Refers to one of the table's notes.

    @property
    def text(self) -> str:
        return f"{self.value:{'+' if self.signed else ''}z.{self.decimals}f}{self.mark}"

    @property
    def spread(self) -> str:
        return "" if self.deviation is None else f"±{self.deviation:.{self.decimals}f}"

    def __str__(self) -> str:
        return f"{self.text} {self.spread}".rstrip()


Cell = str | Number


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    quoted: bool = False  # Someone else's figures, shown for comparison.


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Row]
    notes: Sequence[str] = ()

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers."""
        return [any(isinstance(row.cells[i], Number) for row in self.rows) for i in range(len(self.header))]


@dataclass(frozen=True)
class Chart:
    """One pair of axes. Its words stay outside the drawing, where they can wrap."""

    title: str
    subtitle: str
    uri: str
    legend: Mapping[str, str] = field(default_factory=dict)  # Label to colour.
    wide: bool = False


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    charts: Sequence[Chart]

    @property
    def legend(self) -> dict[str, str]:
        return {label: colour for chart in self.charts for label, colour in chart.legend.items()}


@dataclass(frozen=True)
class Picture:
    uri: str
    caption: str = ""


@dataclass(frozen=True)
class Card:
    title: str
    pictures: Sequence[Picture]
    detail: str = ""
    tone: Tone = "plain"
    small_pictures: Sequence[Picture] = ()  # In a column beside the others.


@dataclass(frozen=True)
class Gallery:
    title: str
    caption: str
    cards: Sequence[Card]
    side: int = 112  # Of each picture on the page, in pixels, until a click enlarges it.
    colour_bar: Picture | None = None


@dataclass(frozen=True)
class Folded:
    """Blocks that stay behind their title until it is clicked."""

    title: str
    blocks: Sequence["Block"]


Block = Note | Facts | Table | Figure | Gallery | Folded


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def printable(text: str) -> str:
    """Replaces line breaks, control characters and the undecodable bytes of a file name with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)
