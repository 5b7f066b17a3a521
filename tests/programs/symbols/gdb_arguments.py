"""Runs inside gdb: notes the arguments of the innermost frames, and then lets segvcatch dump the same process.

With STOP_AT and STEPS in the environment, the process gets its signal that many instructions into that function.
"""

import json
import os
import re

import gdb

SCALARS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_ENUM, gdb.TYPE_CODE_FLT)
ADDRESSES = (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF)
FRAMES = 10


def is_entry_value(symbol, frame):
    frame.select()
    instruction = frame.pc() - any(each.type() == gdb.NORMAL_FRAME for each in newer_frames(frame))
    description = gdb.execute(f"info address {symbol.name}", to_string=True)
    ranges = re.findall(r"Range (\w+)-(\w+): a complex DWARF expression:\s+0: DW_OP_(?:GNU_)?entry_value", description)
    return any(int(start, 16) <= instruction < int(end, 16) for start, end in ranges)


def newer_frames(frame):
    while frame := frame.newer():
        yield frame


def text_of(symbol, frame):
    # In an inlined call, gdb 13 works out an entry value with the registers of the wrong frame.
    if frame.type() == gdb.INLINE_FRAME and is_entry_value(symbol, frame):
        return "<"
    try:
        value = symbol.value(frame)
        if value.type.code in ADDRESSES[1:]:
            return f"{value}: {value.referenced_value()}"
        return str(value) if value.type.strip_typedefs().code in (*SCALARS, *ADDRESSES) else "<"
    except gdb.error:
        return "<"


def arguments_of(frame):
    try:
        block = frame.block()
    except RuntimeError:
        return {}
    while not block.function:
        block = block.superblock
    texts = {symbol.name: text_of(symbol, frame) for symbol in block if symbol.is_argument}
    return {name: text for name, text in texts.items() if not text.startswith("<")}


def frames():
    """For each frame, its calls, outermost first."""
    found, calls, frame = [], [], gdb.newest_frame()
    while frame and len(found) < FRAMES:
        if frame.type() != gdb.TAILCALL_FRAME:
            calls.insert(0, arguments_of(frame))
            if frame.type() != gdb.INLINE_FRAME:
                found.append(calls)
                calls = []
        else:
            calls = []
        frame = frame.older()
    return found


gdb.execute("set print repeats unlimited")
gdb.execute("set breakpoint pending on")
if "STOP_AT" in os.environ:
    gdb.execute("tbreak getloadavg")  # the script calls it once segvcatch is armed
    gdb.execute("run")
    gdb.execute(f"tbreak {os.environ['STOP_AT']}")
    gdb.execute("continue")
    gdb.execute(f"stepi {os.environ['STEPS']}", to_string=True)
    gdb.execute("queue-signal SIGSEGV")
else:
    gdb.execute("run")
with open("gdb.json", "w") as file:
    json.dump(frames(), file)
gdb.execute("handle SIGSEGV SIGABRT nostop noprint pass")
gdb.execute("continue")
