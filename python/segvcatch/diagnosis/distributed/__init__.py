"""Causes on a GPU or among the ranks of a job."""
