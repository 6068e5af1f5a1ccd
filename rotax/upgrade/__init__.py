"""All that rotax knows of its earlier releases. What they stored is brought up to date as it is read, in memory."""
