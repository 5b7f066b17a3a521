"""Waits for something that another process does."""

import time

from support.crashing import HANG_SECONDS


def wait_until(condition, what, seconds=HANG_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
