"""WORKDIR/report.html: everything that a workdir's runs measured, on one page."""
