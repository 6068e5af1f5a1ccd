"""What a model with a threshold keeps of the images that it was given."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rotax.scoring.conformal import Calibration, images_needed

# A suspect lies so many interquartile ranges below the lower quartile. Once too many are found for chance, the
# images are known to hold defects, and the fence moves in for the fainter ones.
FENCE, INNER_FENCE, FARTHEST = 3, 1.5, 5
FEWEST_FOR_FENCE = 8
CHANCE_SHARE, CHANCE_COUNT = 0.025, 2  # Of a clean set's images, the most that are taken to lie outside it.
# A part's faint defects may all lie inside it. Then more than a clean set's share lie outside a nearer one.
FAINT_FENCE, FAINT_SHARE, FAINT_COUNT = 2, 0.03, 5
GROUP_QUANTILE = 0.1


def _fence(scores: np.ndarray, ranges: float) -> float:
    lower, upper = np.quantile(scores, [0.25, 0.75])
    return float(lower - ranges * (upper - lower))


class Gallery(NamedTuple):
    """One image of each of some groups, to show beside an anomalous one, and to know a later copy of it by."""

    names: list[str]
    thumbnails: np.ndarray
    descriptors: np.ndarray
    rows: np.ndarray  # In the `TrainingRecord`.


class KnownDefects(NamedTuple):
    """Defective images that the model never learns from. They are kept to check it by."""

    names: list[str]
    images: np.ndarray  # uint8 [K, S, S, 3]
    normality: np.ndarray  # [K], under the model that holds them.


class TrainingRecord(NamedTuple):
    """The arrays have a row for each normal image that could be read."""

    names: list[str]
    groups: np.ndarray  # Images that are not independent share a number.
    normality: np.ndarray  # Under a model that saw nothing of the image's group, or NaN if there was none.
    peaks: np.ndarray  # Likewise, the least normal pixel; NaN for a method without maps.
    left_out: np.ndarray  # bool: the model and its threshold do without these.
    is_false_alarm: np.ndarray  # bool: these were taught as false alarms, and so never calibrate.
    is_other_kind: np.ndarray  # bool: these seem to be of a second product, and so are never suspects.
    digests: np.ndarray  # uint64, of the pixels; 0 where it is not known.
    values: np.ndarray | None = None  # [N, T]: the terms of `normality`, for `auto`.
    worst_patches: np.ndarray | None = None  # [N, W, D]: by these an update scores each image again.
    worst_places: np.ndarray | None = None  # [N, W]: where in the flattened map each of those lies.
    skipped: Sequence[tuple[str, str]] = ()
    has_up: bool = True
    tolerated: Sequence[str] = ()  # The turns and flips that the images were found to contain.
    any_angle: bool = False  # Whether the user asked for every angle, whatever the images contain.
    labels: Sequence[str] = ()  # The user's own name for each group, by which later images join it.
    drops_suspects: bool = False
    aspect: float = 1.0  # The width over the height of what most of the model's square inputs show.

    @classmethod
    def unscored(cls, names: list[str], groups: np.ndarray) -> "TrainingRecord":
        return cls(
            names=names,
            groups=groups,
            normality=np.full(len(names), np.nan, np.float32),
            peaks=np.full(len(names), np.nan, np.float32),
            left_out=np.zeros(len(names), bool),
            is_false_alarm=np.zeros(len(names), bool),
            is_other_kind=np.zeros(len(names), bool),
            digests=np.zeros(len(names), np.uint64),
        )

    def extended(self, names: list[str], groups: np.ndarray, digests: np.ndarray) -> "TrainingRecord":
        """With rows for more images, which are still to be scored."""
        new = self.unscored(names, groups)._replace(digests=digests)
        joined: dict = {}
        for name, rows in self._asdict().items():
            if isinstance(rows, np.ndarray):
                added = getattr(new, name)
                blank = np.zeros((len(names), *rows.shape[1:]), rows.dtype)
                joined[name] = np.concatenate([rows, blank if added is None else added])
        return self._replace(names=self.names + names, **joined)

    def one_for_each_group(self, scores: np.ndarray) -> np.ndarray:
        """Ascending, with one of the images' `scores` for each group that has any.

        It is a low one, so that the rate holds whichever copy new images resemble. It is the lowest of up to ten,
        but not of a thousand frames, whose noise would drag it down.
        """
        rows = np.flatnonzero(~self.left_out & ~np.isnan(scores))
        rows = rows[np.lexsort((scores[rows], self.groups[rows]))]
        _, starts, sizes = np.unique(self.groups[rows], return_index=True, return_counts=True)
        return np.sort(scores[rows[starts + (GROUP_QUANTILE * (sizes - 1)).astype(int)]])

    def calibration(self, rate: float) -> Calibration:
        """Suspects may be good images, so the mildest still count: all inside the FENCE, as in a clean set.

        Where those beyond it are few enough to be a clean set's long tail, some count too, for half of what the rate
        allows, or else one. A gross defect would then let its like pass, so none counts as below the FARTHEST fence.
        """
        is_suspect = self.left_out & ~np.isin(self.groups, self.groups[~self.left_out])
        suspects = self._replace(left_out=~is_suspect)

        def with_suspects(of_images: np.ndarray) -> np.ndarray:
            kept, mildest = self.one_for_each_group(of_images), suspects.one_for_each_group(of_images)[::-1]
            if not len(kept):
                return kept
            fence = _fence(kept, FENCE)
            # Without its mild suspects, a group would count by its best frames.
            is_out = is_suspect | (self.left_out & (of_images < fence))
            kept = self._replace(left_out=is_out).one_for_each_group(of_images)
            allowed, inside = int(rate * (len(kept) + len(mildest) + 1)), (mildest >= fence).sum()
            may_be_clean = len(mildest) - inside <= max(allowed, CHANCE_COUNT)
            counted = inside + max(allowed // 2, 1) if may_be_clean else max(inside, allowed // 2)
            counted = max(counted, images_needed(rate) - len(kept))  # They never cost the verdicts.
            return np.sort(np.concatenate([mildest[:counted].clip(min(_fence(kept, FARTHEST), kept[0])), kept]))

        return Calibration(with_suspects(self.normality), with_suspects(self.peaks), float(rate))

    def suspects(self) -> np.ndarray:
        """The rows of the images that score far below the rest, the worst first."""
        is_suspect, scores = self.left_out.copy(), self.one_for_each_group(self.normality)
        if len(scores) >= FEWEST_FOR_FENCE:
            found = len(np.unique(self.groups[self.left_out & ~np.isnan(self.normality)]))
            has_defects = found > max(CHANCE_SHARE * len(scores), CHANCE_COUNT)
            if self.worst_patches is not None and self.values is None:  # The scores are of patches alone.
                faint = (scores < _fence(scores, FAINT_FENCE)).sum()
                has_defects |= faint > max(FAINT_SHARE * len(scores), FAINT_COUNT)
            fence = _fence(scores, INNER_FENCE if has_defects else FENCE)
            is_suspect |= (self.normality < fence) & ~self.is_other_kind
        order = np.argsort(self.normality, kind="stable")
        return order[is_suspect[order]]


class History(NamedTuple):
    """What reports and updates need, and scoring does not. A benchmark's model has none of it."""

    record: TrainingRecord = TrainingRecord.unscored([], np.empty(0, int))
    gallery: Gallery | None = None
    defects: KnownDefects | None = None
    banks: dict[str, dict[str, np.ndarray]] | None = None  # See `detector.banks`.
