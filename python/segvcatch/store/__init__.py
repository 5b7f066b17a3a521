"""Reads and writes dumps, in a folder or a bucket."""
