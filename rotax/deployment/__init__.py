"""What a fitted model needs in order to be used: a threshold, a file and an export."""
