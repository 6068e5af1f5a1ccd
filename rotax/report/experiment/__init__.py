"""WORKDIR/report.html: everything that a workdir's runs measured, on one page."""

from rotax.report.experiment.page import write_report

__all__ = ["write_report"]
