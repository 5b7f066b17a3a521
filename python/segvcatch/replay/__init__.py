"""The part of `segvcatch why` that runs within the job's Python: it replays calls, edits values and makes changes."""
