"""Causes in how the loaded libraries fit together."""
