"""One file for each method; `registry.py` is the table from name to method."""
