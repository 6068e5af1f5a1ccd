"""WORKDIR/report.html: everything that a workdir's runs measured, on one page."""

from rotax.experiments.summary.page import write_report

__all__ = ["write_report"]
