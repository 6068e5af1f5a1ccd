"""What the page of `rotax audit` shows. The images of its contact sheets are read a second time."""

import collections
from pathlib import Path

import numpy as np

from rotax.api.audit import Audit
from rotax.data.sources import ImageSource
from rotax.reading import map_images
from rotax.report.audit import Audited, write_audit_report

SHOWN = {"turned": 200, "unsure": 48, "orientation-free": 24, "upright": 24}
SIDE = 104


def headline(found: Audit) -> str:
    turned = f"{(found.verdicts == 'turned').sum():,} of {len(found.verdicts):,} images look turned."
    if all(advice.safe for advice in found.advice[:2]):
        return f'{turned} The set has no consistent "up": rotations are safe as augmentation.'
    return turned


def write_page(path: Path, source: ImageSource, found: Audit, facts: dict[str, str]) -> None:
    probabilities, examples = found.rows.values, {}
    for verdict, limit in SHOWN.items():
        members = np.flatnonzero(found.verdicts == verdict)
        top = probabilities[members].max(axis=1)
        # For an image with no "up", confidence is how evenly its rotations fit.
        confidence = probabilities[members].min(axis=1) / top if verdict == "orientation-free" else top
        order = np.argsort(-confidence, kind="stable")[:limit]
        shown = source.take(found.rows.readable[members[order]])
        images = map_images(np.asarray, shown, SIDE, shown.value_range())
        examples[verdict] = [
            Audited(shown.names[row], image, int(found.fix_degrees[members[order[row]]]), float(confidence[order[row]]))
            for row, image in zip(images.readable, images.values, strict=True)
        ]
    write_audit_report(
        path,
        counts=collections.Counter(found.verdicts.tolist()),
        advice=found.advice,
        headline=headline(found),
        examples=examples,
        unreadable=found.rows.failures(source),
        facts=facts,
    )
