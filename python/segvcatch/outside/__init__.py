"""Reads what segvcatch is no part of: another process, or a core file."""
