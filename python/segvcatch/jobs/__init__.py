"""Turns many dumps into a few bugs, and finds the failure that began each job's trouble."""
