"""Each method's row of the catalogue: its recipes, the keys that it reads, and what it can do."""
