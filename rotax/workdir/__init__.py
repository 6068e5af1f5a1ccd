"""What an experiment stores: stages, records, the code that made them, and their copy at a URL."""
