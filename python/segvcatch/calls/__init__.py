"""Saves a failing call as short scripts and the values that they name. It runs in a copy of the job's process."""
