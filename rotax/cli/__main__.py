"""`python -m rotax.cli`, for where the `rotax` script is not on the path."""

from rotax.cli import main

main()
