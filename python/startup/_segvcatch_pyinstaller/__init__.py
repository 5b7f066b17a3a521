"""Tells PyInstaller where our hook is. It stands outside the package, since importing that arms the process."""

from __future__ import annotations

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
