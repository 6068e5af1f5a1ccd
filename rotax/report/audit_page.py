"""What the page of `rotax audit` shows. The images of its contact sheets are read a second time."""

import collections
from pathlib import Path

import numpy as np

from rotax.auditing.audit import Audit
from rotax.images.reading import Rows, map_images
from rotax.images.sources import ImageSource
from rotax.report.audit import Audited, write_audit_report

SHOWN = {"turned": 200, "unsure": 200, "orientation-free": 24, "upright": 24}
SIDE = 104


def headline(found: Audit) -> str:
    turned = f"{(found.verdicts == 'turned').sum():,} of {np.count_nonzero(found.verdicts):,} images look turned."
    if all(advice.safe for advice in found.advice[:2]):
        return f'{turned} The set has no consistent "up": rotations are safe as augmentation.'
    return turned


def write_page(path: Path, source: ImageSource, found: Audit, facts: dict[str, str]) -> None:
    probabilities, examples = found.probabilities, {}
    for verdict, limit in SHOWN.items():
        members = np.flatnonzero(found.verdicts == verdict)
        top = probabilities[members].max(axis=1)
        # For an image with no "up", confidence is how evenly its rotations fit.
        confidence = probabilities[members].min(axis=1) / top if verdict == "orientation-free" else top
        order = np.argsort(-confidence, kind="stable")[:limit]
        shown = source.take(members[order])
        images = map_images(np.asarray, shown, SIDE, shown.survey().rule)
        examples[verdict] = [
            Audited(
                shown.names[row],
                image,
                int(found.likeliest_degrees[members[order[row]]]),
                float(confidence[order[row]]),
            )
            for row, image in zip(images.readable, images.values, strict=True)
        ]
    statuses = Rows(np.empty(0), found.status)
    write_audit_report(
        path,
        counts=collections.Counter(filter(None, found.verdicts.tolist())),
        advice=found.advice,
        headline=headline(found),
        examples=examples,
        unreadable=statuses.failures(source),
        doubtful=statuses.doubts(source),
        facts=facts,
    )
