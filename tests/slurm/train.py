"""A job for srun that needs no torch. Rank 1 crashes or hangs at step 20 if FAULT says so."""

import ctypes
import itertools
import os
import socket
import threading
import time
from pathlib import Path

import segvcatch

RANK, RANKS = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])


def connect_ring():
    server = socket.create_server(("127.0.0.1", 0))
    Path(f"port{RANK}.part").write_text(str(server.getsockname()[1]))
    os.rename(f"port{RANK}.part", f"port{RANK}")
    port = Path(f"port{(RANK + 1) % RANKS}")
    while not port.exists():
        time.sleep(0.1)
    return socket.create_connection(("127.0.0.1", int(port.read_text()))), server.accept()[0]


def exchange(right, left):
    for _ in range(RANKS):
        right.sendall(b".")
        if not left.recv(1):
            raise ConnectionResetError("Connection closed by peer")


def read_shard(fault):
    time.sleep(0.1)
    if fault == "crash":
        ctypes.string_at(0)
    if fault == "hang":
        lock = threading.Lock()
        with lock:
            lock.acquire()


def train():
    ring = connect_ring()
    for step in itertools.count():
        segvcatch.set_context(step=step)
        if step == 20:
            Path("training").touch()
        read_shard(os.environ["FAULT"] if (RANK, step) == (1, 20) else None)
        exchange(*ring)


train()
