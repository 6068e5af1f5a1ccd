"""Charts as embedded SVG. Margins are fixed because solving a layout would double the time each one takes."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rotax.report.blocks import Chart, printable
from rotax.report.pictures import data_uri

PALETTE = (
    *("#2f6bb3", "#e4572e", "#2a9d78", "#e9b020", "#8662b8", "#45b4d4", "#d9629f", "#86ad38", "#96623f", "#66707f"),
    *("#173a66", "#8f2a10", "#14523d", "#8a6a0c", "#47296e", "#a3c6ee", "#f4ab94", "#9cdac3", "#ccb6ea", "#b7bec8"),
)
INK, SOFT, LINE = "#1b2430", "#5d6877", "#e1e5eb"
HEIGHT, NARROW, WIDE = 2.7, 3.9, 12.0  # Inches.
LONGEST_TICK_LABEL, MOST_TICK_LABELS, MOST_POINTS_ON_A_LINE = 14, 20, 300
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A class may have dollar signs in its name.
    "svg.fonttype": "none",  # The browser draws the letters, in whatever script they are.
    "svg.hashsalt": "rotax",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": SOFT,
    "axes.labelcolor": SOFT,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.limits": (-3, 5),
    "grid.color": LINE,
    "xtick.color": SOFT,
    "ytick.color": SOFT,
    "ytick.left": False,
    "lines.linewidth": 1.3,
}

Values = Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Frame:
    """The words around a chart."""

    title: str
    subtitle: str = ""
    x: str = ""
    y: str = ""
    wide: bool = False


@dataclass(frozen=True)
class Trace:
    label: str
    colour: int  # A place in the palette, so that one thing has one colour in every chart.
    x: Values
    y: Values


def lines(frame: Frame, traces: Sequence[Trace], *, diagonal: bool = False) -> Chart:
    with _axes(frame) as axes:
        if diagonal:
            axes.plot([0, 1], [0, 1], color=SOFT, linewidth=0.7, linestyle=":")
        for trace in traces:
            kept = np.linspace(0, len(trace.x) - 1, min(len(trace.x), MOST_POINTS_ON_A_LINE)).round().astype(int)
            x, y = np.asarray(trace.x)[kept], np.asarray(trace.y)[kept]
            axes.plot(x, y, color=_colour(trace.colour), marker="." if len(x) < 3 else "")
        return _chart(frame, axes, {trace.label: trace.colour for trace in traces})


def roc(normal: np.ndarray, anomalous: np.ndarray) -> list[np.ndarray]:
    """The shares of the normal and of the anomalous images at or below each threshold."""
    thresholds = np.unique([-np.inf, *normal, *anomalous])
    return [np.searchsorted(np.sort(scores), thresholds, "right") / len(scores) for scores in (normal, anomalous)]


def scatter(frame: Frame, traces: Sequence[Trace]) -> Chart:
    with _axes(frame) as axes:
        for trace in traces:
            axes.plot(trace.x, trace.y, "o", color=_colour(trace.colour), markersize=6 if len(trace.x) == 1 else 2.5)
        return _chart(frame, axes, {trace.label: trace.colour for trace in traces})


def histograms(
    frame: Frame,
    samples: Mapping[str, np.ndarray],
    *,
    threshold: float | None = None,
    colours: Sequence[int] | None = None,
) -> Chart:
    """Each sample as shares of itself over common bins, so that a small one shows beside a large one.

    `colours` gives each sample a place in the palette, by default its own place among the samples.
    """
    finite = {label: values[np.isfinite(values)].astype(float) for label, values in samples.items()}
    pooled = np.concatenate(list(finite.values()))
    # The bins are laid out around zero, where even scores that differ by one rounding step can be told apart.
    centre = pooled.mean() if pooled.size else 0.0
    edges = np.histogram_bin_edges(pooled - centre, bins=int(np.clip(2 * np.sqrt(pooled.size), 10, 50)))
    places = zip(finite, colours or range(len(finite)), strict=True)
    drawn = {label: colour for label, colour in places if finite[label].size}
    with _axes(frame) as axes:
        for label, colour in drawn.items():
            shares = 100 * np.histogram(finite[label] - centre, edges)[0] / finite[label].size
            paint = _colour(colour)
            axes.stairs(shares, edges + centre, fill=True, facecolor=(paint, 0.35), edgecolor=paint, linewidth=1)
        if threshold is not None and np.isfinite(threshold):
            axes.axvline(threshold, color=INK, linestyle="--", linewidth=1)
            above_the_axes = axes.get_xaxis_transform()
            axes.text(threshold, 1.01, f"threshold {threshold:.6g}", transform=above_the_axes, ha="center")
        return _chart(frame, axes, drawn)


def bars(
    frame: Frame, groups: Sequence[str], heights: Mapping[str, Values], *, stacked: bool = False, chance: bool = False
) -> Chart:
    """Percentages: in each group one bar, or one layer, for each label. NaN leaves a gap."""
    places, floor = np.arange(len(groups)), np.zeros(len(groups))
    width = 0.75 if stacked else 0.8 / len(heights)
    with _axes(frame) as axes:
        for index, values in enumerate(heights.values()):
            offset = 0 if stacked else (index - (len(heights) - 1) / 2) * width
            axes.bar(places + offset, values, width * 0.94, bottom=floor, color=_colour(index))
            if stacked:
                floor = floor + np.nan_to_num(values)
        if chance:
            axes.axhline(50, color=INK, linestyle=":", linewidth=0.8)
        margin = max(0, 3 - len(groups)) / 2 + 0.6  # A lone bar should not fill the chart.
        axes.set(xlim=(-margin, len(groups) - 1 + margin), ylim=(0, 100))
        _name_groups(axes, groups, letters_that_fit=150 if frame.wide else 45)
        return _chart(frame, axes, {label: index for index, label in enumerate(heights)})


def _name_groups(axes: Axes, groups: Sequence[str], letters_that_fit: int) -> None:
    every = -(-len(groups) // MOST_TICK_LABELS)
    names = [printable(name) for name in groups[::every]]
    slanted = max(map(len, names)) * len(names) > letters_that_fit
    if slanted:
        longest = LONGEST_TICK_LABEL
        names = [name if len(name) <= longest else name[: longest - 1] + "…" for name in names]
        axes.figure.subplots_adjust(bottom=0.25)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(range(0, len(groups), every), names, **slant)
    axes.tick_params(bottom=False)


def _colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


@contextlib.contextmanager
def _axes(frame: Frame) -> Iterator[Axes]:
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Fonts only measure the text here.
        width = WIDE if frame.wide else NARROW
        figure = matplotlib.figure.Figure(figsize=(width, HEIGHT))
        figure.subplots_adjust(left=0.58 / width, right=1 - 0.12 / width, bottom=0.16, top=0.93)
        axes = figure.add_subplot(xlabel=printable(frame.x), ylabel=printable(frame.y))
        axes.xaxis.set_major_locator(MaxNLocator(10 if frame.wide else 6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        yield axes


def _chart(frame: Frame, axes: Axes, colours: Mapping[str, int]) -> Chart:
    stream = io.BytesIO()
    axes.set_title("", y=1)  # With no place given, drawing measures every tick to find one.
    axes.figure.figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    legend = {label: _colour(index) for label, index in colours.items()}
    return Chart(frame.title, frame.subtitle, data_uri("image/svg+xml", stream.getvalue()), legend, frame.wide)
