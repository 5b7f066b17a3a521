"""Causes in the state of the process: its other threads, a fork, its exit."""
