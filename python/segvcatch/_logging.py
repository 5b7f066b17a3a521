"""Log records as breadcrumbs."""

import logging

from segvcatch._arming import logged_breadcrumb


class BreadcrumbHandler(logging.Handler):
    """Records each message as a breadcrumb: `logging.getLogger().addHandler(segvcatch.BreadcrumbHandler())`."""

    def __init__(self, level: int = logging.INFO) -> None:
        super().__init__(level)
        self.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            logged_breadcrumb(self.format(record))
        except Exception:
            self.handleError(record)
