"""From settings and images to a fitted model, and the file that holds it."""
