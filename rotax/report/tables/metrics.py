"""What each metric of a run's record is called, and how its figures are shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from rotax.report.blocks import Number
from rotax.report.tables.summaries import Values, class_means, seed_means
from rotax.workdir.results import AGAINST

CONDITIONS = {
    **{name: f"{name} viewpoint" for name in ("fixed", "anchor", "random")},
    "quarter_turned": "quarter-turned images",
    **{name: f"changed {name}" for name in ("brightness", "contrast", "sharpness")},
    "temperature": "changed colour temperature",
}


@dataclass(frozen=True)
class Metric:
    title: str
    is_score: bool = False  # It rates a method, which outside data would flatter and the mask should improve.
    is_fraction: bool = True
    against_auroc: bool = False
    on_request: bool = False  # A run does not print it; `rotax table` and the report do.
    note: str = ""

    def mean(self, values: Values) -> Number:
        """Over the classes, with the standard deviation over seeds if all classes have the same ones."""
        return self.number(fmean(class_means(values).values()), seed_means(values))

    def number(self, value: float, sample: Sequence[float]) -> Number:
        scale, decimals = (100, 1) if self.is_fraction else (1, 3)
        return Number(scale * value, scale * stdev(sample) if len(sample) > 1 else None, decimals)


# Each of these is measured under every viewpoint, as `<name>_<viewpoint>`.
BY_VIEWPOINT = {
    "auroc": Metric("AUROC", is_score=True),
    "auroc_own": Metric("AUROC under the paper's own score", is_score=True),
    "auroc_plain": Metric("AUROC under the paper's score without its test views", is_score=True),
    "aupr": Metric(
        "AUPR",
        is_score=True,
        on_request=True,
        note="Average precision, with the anomalies as the positives. Chance is their share of the test images.",
    ),
    "fpr95": Metric(
        "FPR95",
        is_score=True,
        on_request=True,
        note="The share of the normal images that are flagged when 95% of the anomalies are. Lower is better.",
    ),
}
METRICS = {
    **{
        f"{name}_{viewpoint}": replace(metric, title=f"{metric.title}, {words}")
        for name, metric in BY_VIEWPOINT.items()
        for viewpoint, words in CONDITIONS.items()
    },
    "pixel_auroc": Metric("pixel AUROC, fixed viewpoint", is_score=True),
    "probe_accuracy": Metric("top-1 accuracy of the linear probe", is_score=True),
    "auroc_rai": Metric("AUROC on RAIs, fixed viewpoint", is_score=True),
    "auroc_non_rai": Metric("AUROC on non-RAIs, fixed viewpoint", is_score=True),
    "rai_fraction_train": Metric("RAI share of the training images"),
    "rai_fraction_test": Metric("RAI share of the test images", against_auroc=True),
    "masked_negatives": Metric("share of the further negatives that are masked"),
    "rai_precision": Metric("precision of the RAIs found"),
    "rai_recall": Metric("recall of the RAIs found"),
    "rotation_accuracy": Metric("rotation accuracy", against_auroc=True, note="Two Sides reports r above 0.9."),
    "rotation_accuracy_rai": Metric("rotation accuracy on RAIs"),
    "rotation_accuracy_non_rai": Metric("rotation accuracy on non-RAIs"),
    "trajectory_r": Metric(
        "Pearson's r of rotation accuracy and AUROC (fixed viewpoint) during training",
        is_fraction=False,
        note="Two Sides reports r above 0.9 for each class of CIFAR-10.",
    ),
}


def metric_named(name: str) -> Metric:
    """One that this release does not know is shown under its name."""
    pooled, _, outlier_set = name.partition(AGAINST)
    if pooled not in METRICS:
        return Metric(name, is_fraction=name.startswith("auroc_"))
    metric = METRICS[pooled]
    return replace(metric, title=f"{metric.title}, against {outlier_set} alone") if outlier_set else metric
