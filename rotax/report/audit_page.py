"""The page of `rotax audit`: a contact sheet for each verdict, and which augmentations are safe."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rotax.auditing.audit import Audit
from rotax.images.decoding import Unreadable
from rotax.images.sources import ImageSource
from rotax.report import page
from rotax.report.blocks import Block, Card, Gallery, Note, Tile, Tone
from rotax.report.pictures import picture, shrunk

SIDE, ENLARGED_SIDE = 128, 400
# Each verdict's tone, the most images that are shown of it, and its meaning. The most urgent comes first.
VERDICTS: dict[str, tuple[Tone, int, str]] = {
    "turned": ("bad", 200, "These fit the set better once turned. Angles are counter-clockwise."),
    "unsure": ("warning", 200, "The evidence is too weak for a verdict. Where a turn is likeliest, it is shown."),
    "orientation-free": ("plain", 24, "These have no clear way up."),
    "upright": ("good", 24, "These fit the set as they are."),
}


def headline(found: Audit) -> str:
    counts = Counter(filter(None, found.verdicts.tolist()))
    turned = f"{counts['turned']:,} of {counts.total():,} images look turned, and {counts['unsure']:,} are in doubt."
    if all(advice.safe for advice in found.advice[:2]):
        return f'{turned} The set has no consistent "up": rotations are safe as augmentation.'
    return turned


def _cards(source: ImageSource, found: Audit, verdict: str, most: int) -> Iterator[Card]:
    """The most confident first. Their images are read a second time."""
    confidence = found.probabilities.max(axis=1)
    if verdict == "orientation-free":  # Confidence is then how evenly the rotations fit.
        confidence = found.probabilities.min(axis=1) / confidence
    rows = np.flatnonzero(found.verdicts == verdict)
    rows = rows[np.argsort(-confidence[rows], kind="stable")][:most]
    shown = source.take(rows)
    for row, image in zip(rows, shown.stream(0, shown.survey().rule, ahead=4), strict=True):
        if isinstance(image, Unreadable):
            continue
        small, degrees = shrunk(image.pixels, ENLARGED_SIDE), found.likeliest_degrees[row]
        pictures = [picture(small)]
        if verdict in ("turned", "unsure") and degrees:
            fixed = np.rot90(small, degrees // 90)
            pictures = [picture(small, "as found"), picture(fixed, f"turned by {degrees}°")]
        yield Card(source.names[row], pictures, f"confidence {confidence[row]:.2f}")


def write_page(path: Path, source: ImageSource, found: Audit, facts: dict[str, str]) -> None:
    notes: list[Block] = [Note(str(advice), "good" if advice.safe else "warning") for advice in found.advice]
    tiles, sections = [], {"Augmentation advice": notes}
    for verdict, (tone, most, meaning) in VERDICTS.items():
        count, cards = (found.verdicts == verdict).sum(), list(_cards(source, found, verdict, most))
        share = count / np.count_nonzero(found.verdicts)
        tiles.append(Tile(f"{count:,}", verdict, tone if count else "plain", f"{share:.1%} of the images"))
        shown = f"Showing {len(cards):,} of {count:,}, the most confident first."
        caption = f"{meaning} {shown} Click an image to enlarge it."
        sections[verdict.capitalize()] = [Gallery("", caption, cards, side=SIDE)]
    sections |= page.closing_sections(dict(zip(found.paths, found.status, strict=True)), facts)
    page.write_page(path, "Orientation audit", headline(found), tiles, sections)
