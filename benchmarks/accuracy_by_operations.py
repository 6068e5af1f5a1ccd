"""Held-out AUROC against training operations on one class of CIFAR-10, with the published methods as points.

    python benchmarks/accuracy_by_operations.py --workdir runs/operations --chart accuracy_by_operations.svg

It trains `cifar10_rai` at several sizes, and counts stage I too. Finished runs in the workdir are reused.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import matplotlib.figure
import matplotlib.style
import matplotlib.ticker

import rotax
from rotax.config.files import configure
from rotax.config.planning import make_plan, plan_of
from rotax.experiments.cost import of_training
from rotax.report.charts import PALETTE, SOFT, STYLE
from rotax.report.tables.published import published
from rotax.system.arguments import split_list

# A budget, and what to change in it. Stage III costs about three times as much at each size as at the one before.
SIZES = {
    "tenth": ("cpu", {"network.width": 16, "train.steps": 400}),
    "third": ("cpu", {"network.width": 24, "train.steps": 590}),
    "cpu": ("cpu", {}),
    "triple": ("cpu", {"network.width": 48, "train.steps": 1330}),
    "fast": ("fast", {}),
}
IMAGES_IN_A_CLASS = 5000
# These points have close neighbours, so their names go elsewhere than below and to the right.
LABEL_PLACES = {"Rot": ((5, 3), "left"), "iDECODe": ((-5, -3), "right"), "CSI": ((-5, -3), "right")}


class Point(NamedTuple):
    label: str
    operations: float
    auroc: float
    budget: str = ""


def measured(size: str, normal_class: str, workdir: Path) -> tuple[Point, int]:
    """One run's point, and the index of its class."""
    budget, changes = SIZES[size]
    spec, overrides = f"cifar10_rai:{budget}", changes | {"data.holdout": True, "data.classes": normal_class}
    (run,) = rotax.run_experiment(spec, workdir, overrides)
    plan = plan_of(configure(spec, overrides)[1].settings)
    label = f"Width {plan.method.network.width}, {plan.method.train.steps:,} steps"
    spent = of_training(plan, run["counts"]["train"])
    return Point(label, spent, 100 * run["metrics"]["auroc_fixed"], "" if changes else budget), run["class_index"]


def from_the_paper(class_index: int) -> list[Point]:
    """Table 1(a) of "Rotation Has Two Sides", at the operations of each method's `paper` recipe."""
    points = []
    for row in published("cifar10", "auroc_fixed"):
        if row.paper == "Two Sides" and not row.masked:
            spent = of_training(make_plan({"method.name": row.method}), IMAGES_IN_A_CLASS)
            points.append(Point(row.row, spent, row.by_class[class_index].value))
    return points


def draw(path: Path, normal_class: str, ours: list[Point], theirs: list[Point]) -> None:
    with matplotlib.style.context(STYLE):
        figure = matplotlib.figure.Figure(figsize=(7, 3.6), layout="constrained")
        axes = figure.subplots()
        for points, style, colour, label in (
            (ours, "o-", PALETTE[0], "rotax, UniCon + mask, on held-out training images"),
            (theirs, "s", SOFT, "Published, on test images"),
        ):
            spent, aurocs = [point.operations for point in points], [point.auroc for point in points]
            axes.plot(spent, aurocs, style, color=colour, markersize=4, label=label)
        names = {point: point.budget for point in ours} | {point: point.label for point in theirs}
        for point, name in names.items():
            offset, alignment = LABEL_PLACES.get(name, ((5, -9), "left"))
            place = (point.operations, point.auroc)
            axes.annotate(name, place, offset, textcoords="offset points", horizontalalignment=alignment)
        axes.set(xscale="log", xlabel="Training operations", ylabel="AUROC, %")
        axes.xaxis.set_major_formatter(matplotlib.ticker.EngFormatter(unit="FLOP"))
        axes.set_title(f"One-class CIFAR-10, {normal_class}", loc="left")
        axes.margins(0.08)
        axes.legend(frameon=False, loc="upper left")
        figure.savefig(path, facecolor="white", metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--chart", type=Path, required=True, help="the SVG file to write")
    parser.add_argument("--normal-class", default="bird")
    parser.add_argument("--sizes", default=",".join(SIZES), help="default: %(default)s")
    arguments = parser.parse_args()

    runs = [measured(size, arguments.normal_class, arguments.workdir) for size in split_list(arguments.sizes)]
    ours, class_index = [point for point, _ in runs], runs[0][1]
    theirs = from_the_paper(class_index)
    draw(arguments.chart, arguments.normal_class, ours, theirs)
    print("| Training | TFLOP | AUROC |\n|---|---:|---:|")
    for point in ours + theirs:
        print(f"| {point.label} | {point.operations / 1e12:,.1f} | {point.auroc:.1f} |")


if __name__ == "__main__":
    main()
