"""Pages that need no other file and make no request."""

from segvcatch.report.html.many_dumps import triage_page
from segvcatch.report.html.one_dump import dump_page

__all__ = ["dump_page", "triage_page"]
