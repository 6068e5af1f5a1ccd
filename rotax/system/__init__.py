"""Files, threads, messages and the process: plumbing that knows nothing of images."""
