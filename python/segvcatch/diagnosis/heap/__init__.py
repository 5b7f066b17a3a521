"""Causes in the use of memory: damage, objects that were freed, and memory that ran out."""
