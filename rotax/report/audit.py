"""The page of `rotax audit`: a contact sheet for each verdict, and which augmentations are safe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotax.report.blocks import Card, Gallery, Note, Section, Tile, Tiles, Tone
from rotax.report.page import closing_sections, write_page
from rotax.report.pictures import picture

# In the order in which they need the reader's attention.
VERDICTS: dict[str, tuple[Tone, str]] = {
    "turned": ("bad", "These fit the set better once turned. Angles are counter-clockwise."),
    "unsure": ("warning", "The evidence is too weak for a verdict. Where a turn is likeliest, it is shown."),
    "orientation-free": ("plain", "These have no clear way up."),
    "upright": ("good", "These fit the set as they are."),
}


@dataclass
class Audited:
    name: str
    image: np.ndarray  # uint8 [H, W, C], as a viewer shows it
    fix_degrees: int  # The likeliest turn, counter-clockwise.
    confidence: float


def write_audit_report(
    path: Path,
    *,
    counts: Mapping[str, int],
    advice: Sequence[tuple[str, bool, str]],
    headline: str,
    examples: Mapping[str, Sequence[Audited]],
    unreadable: Sequence[tuple[str, str]],
    facts: Mapping[str, str],
    doubtful: Sequence[tuple[str, str]] = (),
) -> None:
    """`advice` holds (transformation, safe as augmentation, evidence); `examples` are ranked by confidence."""
    total = max(sum(counts.values()), 1)
    tiles = []
    sheets = []
    for verdict, (tone, meaning) in VERDICTS.items():
        count, shown = counts.get(verdict, 0), examples.get(verdict, ())
        tiles.append(Tile(f"{count:,}", verdict, tone if count else "plain", f"{count / total:.1%} of the images"))
        caption = f"{meaning} Showing {len(shown):,} of {count:,}, the most confident first."
        cards = [_card(example, verdict) for example in shown]
        sheets.append(Section(verdict.capitalize(), [Gallery("", caption, cards, side=104)]))
    notes = [
        Note(f"{name}: {'safe' if safe else 'not safe'} as augmentation. {evidence}", "good" if safe else "warning")
        for name, safe, evidence in advice
    ]
    sections = [Section("Augmentation advice", notes), *sheets, *closing_sections(unreadable, facts, doubtful)]
    write_page(path, "Orientation audit", headline, [Tiles(tiles)], sections)


def _card(example: Audited, verdict: str) -> Card:
    pictures = [picture(example.image)]
    if verdict in ("turned", "unsure") and example.fix_degrees:
        fixed = np.rot90(example.image, example.fix_degrees // 90)
        pictures = [picture(example.image, "as found"), picture(fixed, f"turned by {example.fix_degrees}°")]
    return Card(example.name, pictures, f"confidence {example.confidence:.2f}")
