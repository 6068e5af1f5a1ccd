"""The benchmark data sets, and how one becomes a one-class problem."""
