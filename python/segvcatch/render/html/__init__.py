"""Pages that need no other file and make no request."""

from segvcatch.render.html.dump import dump_page
from segvcatch.render.html.triage import triage_page

__all__ = ["dump_page", "triage_page"]
