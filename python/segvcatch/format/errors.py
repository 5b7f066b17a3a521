"""The errors that reach the user as one line."""


class UserError(Exception):
    """Bad input. The message is one line: the file or setting, the cause and, where there is one, the next step."""


class DumpError(UserError, ValueError):
    """A file is not a dump that this release can read."""


class ContentError(DumpError):
    """The fault lies in the file's bytes, so that neither another attempt nor a later release would read it."""


class NotADump(ContentError):
    """It is another kind of file."""
