"""What a sensor and its recorder agree on. The sensor is built from this file, so it imports nothing of segvcatch.

They talk in packets over an abstract unix socket. A packet is a line of words, and then a body. docs/architecture.md
lists them.
"""

import zlib

VERSION = 1  # part of the address, so that two releases on one host do not meet
ADDRESS_START = "segvcatch/"
MAX_PACKET_BYTES = 64 << 10  # a longer body is passed as a file in memory
MAX_FILES = 3  # that one packet passes
STATE_SECONDS = 5  # between two states of a steady process


def address(run: str, folder: bytes) -> bytes:
    """Where the recorder of that run and dump folder listens."""
    return f"\0{ADDRESS_START}{VERSION}/{run}/{zlib.crc32(folder):08x}".encode()
