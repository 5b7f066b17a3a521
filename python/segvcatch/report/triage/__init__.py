"""The result of a triage, put together and put into words."""
