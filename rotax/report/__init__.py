"""Self-contained HTML pages, the blocks and charts they are made of, and tables as text."""
