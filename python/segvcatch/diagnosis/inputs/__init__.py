"""Causes in what the failing call was given."""
