"""What each metric of a run's record is called, and how its figures are shown."""

from dataclasses import dataclass, replace

AGAINST = "_vs_"  # In a metric's name, before that of an outlier set.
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
    note: str = ""
    family: str = ""  # Its name without the viewpoint, if it has one.

    @property
    def on_request(self) -> bool:
        """A run does not print it; `rotax table` and the report do."""
        return self.family in ("aupr", "fpr95")


_AUPR = "Average precision, with the anomalies as the positives. Chance is their share of the test images."
_FPR95 = "The share of the normal images that are flagged when 95% of the anomalies are. Lower is better."
_FAMILIES = {
    "auroc": Metric("AUROC"),
    "auroc_own": Metric("AUROC under the paper's own score"),
    "auroc_plain": Metric("AUROC under the paper's score without its test views"),
    "aupr": Metric("AUPR", note=_AUPR),
    "fpr95": Metric("FPR95", note=_FPR95),
}
METRICS = {
    **{
        f"{family}_{viewpoint}": replace(metric, title=f"{metric.title}, {words}", is_score=True, family=family)
        for family, metric in _FAMILIES.items()
        for viewpoint, words in CONDITIONS.items()
    },
    "pixel_auroc": Metric("pixel AUROC, fixed viewpoint", is_score=True),
    "probe_accuracy": Metric("top-1 accuracy of the linear probe", is_score=True),
    "auroc_rai": Metric("AUROC on RAIs, fixed viewpoint", is_score=True),
    "auroc_non_rai": Metric("AUROC on non-RAIs, fixed viewpoint", is_score=True),
    "rai_fraction_train": Metric("RAI share of the training images"),
    "rai_fraction_test": Metric("RAI share of the test images"),
    "masked_negatives": Metric("share of the further negatives that are masked"),
    "rai_precision": Metric("precision of the RAIs found"),
    "rai_recall": Metric("recall of the RAIs found"),
    "rotation_accuracy": Metric("rotation accuracy"),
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


def as_published(name: str) -> str:
    """What a paper calls the figure under its own score."""
    return name.replace("auroc_own_", "auroc_").replace("auroc_plain_", "auroc_")
