"""Pages that need no other file and make no request."""

from segvcatch.report.html.dump import dump_page
from segvcatch.report.html.triage import triage_page

__all__ = ["dump_page", "triage_page"]
