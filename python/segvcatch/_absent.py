"""Stands in for the extension where there is none, so that a program written for Linux still runs."""


def disable() -> None:
    """Nothing is armed."""


def is_enabled() -> bool:
    return False


def report_to(fd: int, /) -> None:
    """There will be no report."""


def set_context(**values: object) -> None:
    """There will be no dump to hold the values."""


def breadcrumb(message: object, /) -> None:
    """There will be no dump to hold the message."""


logged_breadcrumb = breadcrumb


class context:
    def __init__(self, **values: object) -> None:
        """There will be no dump to hold the values."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        return None
