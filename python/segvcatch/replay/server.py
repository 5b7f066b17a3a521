"""Pays for imports once, and then forks a process for each replay or edit of a value.

It reads a request on each line of its socket, and answers with the child's status. It does nothing else itself, so
that no library starts threads which a fork would lose.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
from typing import Any

from segvcatch.replay.startup import shuffle_heap


def main() -> None:
    channel = int(sys.argv.pop())
    with open(channel, "rb") as requests:
        for line in requests:
            request = json.loads(line)
            for statement in request["imports"]:
                with contextlib.suppress(Exception):  # the child raises it again
                    exec(statement, {})
            sys.stdout.flush()
            if not (child := os.fork()):
                try:
                    os.close(channel)
                    os._exit(_serve(request))
                finally:
                    os._exit(1)
            os.write(channel, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _serve(request: dict[str, Any]) -> int:
    os.chdir(request["folder"])
    with open(request["output"], "wb") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    shuffle_heap()
    namespace = vars(sys.modules["__main__"])
    try:
        if script := request.get("script"):
            sys.argv[0] = namespace["__file__"] = script
            with open(script, "rb") as source:
                exec(compile(source.read(), script, "exec"), namespace)
            threading._shutdown()  # type: ignore[attr-defined]  # waits for the threads, as at an exit
        if task := request.get("task"):
            from segvcatch.replay.tasks import TASKS

            result = TASKS[task](namespace, *request["arguments"])
            with open(request["result"], "w") as file:
                json.dump(result, file)
    except SystemExit as leaving:
        return int(bool(leaving.code))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0
