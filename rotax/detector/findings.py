"""What a user should know of their training images, and of the model that was made from them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy

from rotax.detector.grouping import CHOOSING
from rotax.images.reading import listing
from rotax.methods.registry import METHODS
from rotax.model import Model
from rotax.scoring.groups import first_of_each
from rotax.scoring.training_record import TrainingRecord
from rotax.system.files import write_csv
from rotax.system.nearest import nearest_others
from rotax.system.progress import say, warn

HARMLESS_SHRINKING = 4
FEWEST_TO_JUDGE, MOST_COMPARED = 16, 1000
# Two kinds each have a few images, and lie so many times further from each other than each one's images do.
FEWEST_OF_A_KIND, SEPARATION = 4, 2
LAST_SHARE, FEWEST_LAST = 0.1, 8


def say_what_resizing_hides(shapes: Sequence[tuple[int, int]], side: int) -> None:
    """For the height and width of what is inspected in each image."""
    if (shrinking := np.median(np.max(shapes, axis=1)) / side) >= HARMLESS_SHRINKING:
        say(
            f"Resizing is likely to hide defects narrower than {shrinking:.0f} pixels. To find those, give a --region "
            "round the part or a larger --image-size, or cut long strips into square tiles."
        )


def warn_of_dependence(groups: np.ndarray, descriptors: np.ndarray) -> None:
    """Of what grouping cannot mend: a slow pan has no gaps, and a few tight clusters may be kinds or scenes."""
    distinct = descriptors[first_of_each(groups)]
    count = len(distinct)
    if count < FEWEST_TO_JUDGE:
        return
    nearest, distances = nearest_others(distinct[:, None], 1)
    follows_its_neighbour = np.abs(nearest[:, 0] - np.arange(count)) <= 1 + count // 500
    spread = np.linalg.norm(distinct - distinct.mean(axis=0), axis=1)
    if follows_its_neighbour.mean() > 0.5:
        finding = "Most images are most like the file before or after them, as the frames of a video are"
    elif np.median(distances) < 0.1 * np.median(spread):
        finding = "Most images have a near twin, though the set as a whole varies far more"
    else:
        return
    warn(
        f"{finding}. If they are not independent, far more normal images will be flagged than the false-alarm "
        f"rate says. Keep one image of each scene, or group them: {CHOOSING}."
    )


def _evenly(rows: np.ndarray) -> np.ndarray:
    return rows[:: -(-len(rows) // MOST_COMPARED)]


def two_kinds(descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows of two clusters that lie far apart and hold most of the images, the larger first."""
    if len(descriptors) < 2 * FEWEST_OF_A_KIND:
        return None
    rows = _evenly(np.arange(len(descriptors)))
    vectors = descriptors[rows].astype(np.float64)
    # Under average linkage, the height of a join is the mean distance between its two clusters.
    join = scipy.cluster.hierarchy.to_tree(scipy.cluster.hierarchy.linkage(vectors, "average"))
    while join.count > max(len(rows) / 2, FEWEST_OF_A_KIND):
        smaller, larger = sorted((join.left, join.right), key=lambda cluster: cluster.count)
        if smaller.count >= FEWEST_OF_A_KIND:
            members = [np.sort(cluster.pre_order()) for cluster in (larger, smaller)]
            if join.dist > SEPARATION * max(scipy.spatial.distance.pdist(vectors[each]).mean() for each in members):
                return rows[members[0]], rows[members[1]]
        join = larger
    return None


def other_kind(names: Sequence[str], descriptors: np.ndarray) -> np.ndarray:
    """bool [N]: the images that seem to be of a second, rarer product. It warns of any."""
    if (kinds := two_kinds(descriptors)) is None:
        return np.zeros(len(names), bool)
    most, others = (", ".join(names[row] for row in rows[:3]) for rows in kinds)
    share = len(kinds[1]) / sum(map(len, kinds))
    warn(
        f"These images seem to be of two kinds, and both are learnt. Most are like {most}, and {share:.0%} are like "
        f"{others}. If those are defects, take them out. If both are good products, a model for each catches more."
    )
    rarer = descriptors[kinds[1]].astype(np.float32)
    distances = np.linalg.norm(descriptors - rarer.mean(axis=0), axis=1)
    return distances <= SEPARATION * distances[kinds[1]].mean()


def warn_of_drift(names: Sequence[str], descriptors: np.ndarray) -> None:
    """Calibration cannot show a slow change, since each image is held out beside others of its own time."""
    count = len(descriptors)
    if count < 2 * FEWEST_TO_JUDGE:
        return
    first = descriptors[_evenly(np.arange(count // 2))]
    last_rows = _evenly(np.arange(count - max(int(LAST_SHARE * count), FEWEST_LAST), count))
    _, among_first = nearest_others(first[:, None], 1)
    is_unlike = scipy.spatial.distance.cdist(descriptors[last_rows], first).min(axis=1) > np.quantile(among_first, 0.95)
    if is_unlike.mean() > 0.5:
        warn(
            f"The last images, from {names[last_rows[0]]} on, do not fit the first half: {is_unlike.mean():.0%} "
            "of them would be flagged by it. If the focus or the light was drifting, new images will be flagged "
            "far more often than the false-alarm rate says. Steady the camera, and fit on fresh images."
        )


def say_findings(model: Model, earlier: Model) -> None:
    record, before = model.record, earlier.record
    used = record.groups[~record.left_out]
    if (distinct := len(np.unique(used))) < len(used):
        say(f"The {len(used)} images count as {distinct} once duplicates are grouped. {CHOOSING}.")
    suspects = np.setdiff1d(record.suspects(), np.flatnonzero(before.left_out), assume_unique=True)
    if left_out := [record.names[row] for row in suspects if record.left_out[row]]:
        say(listing(f"Left out {len(left_out)} suspect image(s), which score far below the rest:", left_out))
    if kept := [record.names[row] for row in suspects if not record.left_out[row]]:
        say(listing("These suspect images were learnt, and lower the threshold. Remove any that are not good:", kept))
    if model.calibration.threshold is None:
        say(model.calibration.why_no_threshold)
    elif len(model.calibration.scores) > 1 and np.ptp(model.calibration.scores) == 0:
        warn("Every calibration image got the same score, so this model cannot tell images apart.")
    if METHODS[model.plan.method.name].needs_up and not record.has_up:
        say(f'These images have no consistent "up", so {model.plan.method.name} is a poor choice. Use the default.')


def known_defects(model: Model) -> list[tuple[str, bool]]:
    """Each one's name, and whether the model flags it."""
    if model.history.defects is None:
        return []
    _, verdicts = model.calibration.judge(model.history.defects.normality)
    return [(name, verdict == "anomalous") for name, verdict in zip(model.history.defects.names, verdicts, strict=True)]


def defects_caught(model: Model) -> str:
    defects = known_defects(model)
    return f"{sum(is_caught for _, is_caught in defects)} of {len(defects)}"


def threshold_of(model: Model) -> str:
    return "none" if model.calibration.threshold is None else f"{model.calibration.threshold:.6g}"


def summary(model: Model) -> str:
    assert model.calibration.rate
    used, skipped = (~model.record.left_out).sum(), len(model.record.skipped)
    can_catch = model.history.defects and model.calibration.threshold is not None
    caught = f"; known defects caught: {defects_caught(model)}" if can_catch else ""
    return (
        f"{model.plan.method.name}, {used} images used, {skipped} skipped, threshold {threshold_of(model)} "
        f"for {100 * model.calibration.rate:g}% false alarms{caught}"
    )


def say_missed_defects(model: Model) -> None:
    missed = [name for name, is_caught in known_defects(model) if not is_caught]
    if missed and model.calibration.threshold is not None:
        advice = "Try a higher false-alarm rate, a --region round the part, or a larger image size"
        say(listing(f"These known defects pass as normal. {advice}:", missed))


def write_list(file: Path, record: TrainingRecord) -> None:
    """The least normal come first, and so the suspects do."""
    suspects, rows = set(record.suspects().tolist()), []
    for row in record.normality.argsort(kind="stable").tolist():
        status = "left out" if record.left_out[row] else "suspect" if row in suspects else "ok"
        normality = float(record.normality[row])
        if np.isnan(normality):
            rows.append([record.names[row], "not scored", record.groups[row], None])
        else:
            rows.append([record.names[row], status, record.groups[row], normality])
    rows += [[name, reason, None, None] for name, reason in record.skipped]
    write_csv(file, ["path", "status", "group", "normality"], rows)
    say(f"Every training image is listed in {file}, the least normal first.")
