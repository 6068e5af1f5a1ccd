"""Which runs a figure draws, and how it says what they are."""

from rotax.report.charts import Frame
from rotax.workdir.results import Run, Series, class_index, grouped


def first_seeds(series: Series) -> list[Run]:
    """One run for each class. Figures made from per-image files show these; the tables hold every seed."""
    return [runs[0] for runs in grouped(series.runs, class_index).values()]


def caveats(series: Series) -> str:
    return "; ".join(series.caveats)


def described(series: Series, *more: str) -> str:
    remarks = "; ".join([*series.caveats, *more])
    return f"{series.name} ({remarks})" if remarks else series.name


def frame(series: Series, *topics: str, x: str = "", y: str = "") -> Frame:
    """Names the method, and marks a chart that is not of the full recipe on the full data."""
    return Frame(" · ".join([series.name, *filter(None, topics)]), caveats(series), x, y)
