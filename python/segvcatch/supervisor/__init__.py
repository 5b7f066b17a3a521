"""Runs a job as a child, for `segvcatch run` and `segvcatch hunt`."""
