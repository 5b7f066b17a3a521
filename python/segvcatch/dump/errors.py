"""The errors that reach the user as one line."""


class UserError(Exception):
    """Bad input. The message is one line: the file or setting, the cause and, where there is one, the next step."""


class DumpError(UserError, ValueError):
    """A file is not a dump that this release can read."""
