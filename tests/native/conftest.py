import textwrap

import pytest

from support.native import in_function


@pytest.fixture
def die(crash, prelude):
    """Like `crash`, with `lib` loaded, and with the source as the body of a function called `work`."""

    def run(*parts, before="", late_library=False, **options):
        body = in_function("\n".join(textwrap.dedent(part) for part in parts))
        if late_library:
            return crash(prelude + body, before=before, **options)
        return crash(body, before=prelude + textwrap.dedent(before), **options)

    return run
