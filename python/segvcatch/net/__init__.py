"""What uploads and debuginfod share to reach a server.

`client` loads urllib3, which is slow to import, so it is imported only where a request is about to be made.
"""

from segvcatch import __version__

USER_AGENT = f"segvcatch/{__version__}"
