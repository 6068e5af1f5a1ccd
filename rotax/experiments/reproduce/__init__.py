"""`rotax reproduce`: the papers' tables and figures, measured and set beside the published ones."""
