import contextlib

import pytest

from support.delivering import cli  # noqa: F401
from support.servers import Receiver


@pytest.fixture
def receiver():
    """`receiver(*answers)` starts a server, which stops when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *answers, **options: stack.enter_context(Receiver(*answers, **options))
