"""Reports on data that change nothing: `inspect` and `check`."""
