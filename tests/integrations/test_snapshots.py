"""A snapshot stops every thread, which ends some blocking calls with EINTR. Libraries that wait must not notice."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.crashing import functions, read_dump, run
from support.delivering import needs

SNAPSHOTS = 20
# A job repeats `exchange` until it has been through enough snapshots, and prints each different result once.
PRELUDE = f"""
import json, os, sys, threading, time, zlib, segvcatch

taken, results, is_over = [], [], threading.Event()
wanted = {SNAPSHOTS} * int(os.environ["SEGVCATCH_WATCH"])

def take_snapshots():
    while wanted and not is_over.wait(0.05):
        taken.append(segvcatch.snapshot())

def repeat(exchange, all_agree=bool):
    thread = threading.Thread(target=take_snapshots, daemon=True)
    thread.start()
    while not results or not all_agree(len(taken) >= wanted):
        if (result := exchange()) not in results:
            results.append(result)
    is_over.set()
    thread.join()
    print(json.dumps(results))

def message(number):
    return bytes([number]) * (1 + 40_000 * number)  # the longer ones do not fit a socket's buffer
"""
ASYNCIO = """
import asyncio

async def answer(reader, writer):
    request = await reader.read()
    await asyncio.sleep(0.02)
    writer.write(request * 2)
    await writer.drain()
    writer.close()

async def ask(number):
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    start = time.monotonic()
    writer.write(message(number))
    writer.write_eof()
    reply = await asyncio.wait_for(reader.read(), 50)
    writer.close()
    assert time.monotonic() - start >= 0.02, "the server's sleep was cut short"
    return zlib.crc32(reply)

async def ask_all():
    return await asyncio.gather(*map(ask, range(8)))

loop = asyncio.new_event_loop()
server = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1", 0))
repeat(lambda: loop.run_until_complete(ask_all()))
"""
GRPC = """
import grpc
from concurrent.futures import ThreadPoolExecutor

def double(request, context):
    time.sleep(0.005)
    return request * 2

methods = {
    "Once": grpc.unary_unary_rpc_method_handler(double),
    "Each": grpc.stream_stream_rpc_method_handler(lambda requests, context: (double(one, context) for one in requests)),
}
server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("Double", methods)])
port = server.add_insecure_port("127.0.0.1:0")
server.start()
# A retry would hide a call that failed.
with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_retries", 0), ("grpc.enable_http_proxy", 0)]) as channel:
    def exchange():
        once = channel.unary_unary("/Double/Once")(message(9), timeout=50)
        each = channel.stream_stream("/Double/Each")(map(message, range(8)), timeout=50)
        return [zlib.crc32(reply) for reply in (once, *each)]

    repeat(exchange)
server.stop(None).wait()
"""
GLOO = """
import torch, torch.distributed as dist

rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)

def exchange():
    weights = torch.arange(200_000.0) * (rank + 1)
    for step in range(4):
        time.sleep(0.01 * (step % 2 == rank))  # the other rank waits in the collective
        dist.all_reduce(weights)
        weights += rank
    theirs = torch.empty_like(weights)
    sending = dist.isend(weights, 1 - rank)
    dist.recv(theirs, 1 - rank)
    sending.wait()
    return [weights.double().sum().item(), theirs.double().sum().item()]

def all_agree(is_done):
    votes = torch.tensor(int(is_done))
    dist.all_reduce(votes)
    return votes.item() == 2

repeat(exchange, all_agree)
dist.destroy_process_group()
"""


def results_of(folder, source, ranks, watched):
    folder.mkdir()

    def run_rank(rank):
        env = {"SEGVCATCH_DIR": folder / str(rank), "SEGVCATCH_WATCH": int(watched), "GLOO_SOCKET_IFNAME": "lo"}
        return run([sys.executable, "-c", PRELUDE + source, str(rank)], env=env, cwd=folder, timeout=300)

    with ThreadPoolExecutor() as pool:
        ended = list(pool.map(run_rank, range(ranks)))
    assert [one.returncode for one in ended] == [0] * ranks, [one.stderr for one in ended]
    return [json.loads(one.stdout) for one in ended]


def shows_the_job_at_work(dump):
    """Only a thread that was stopped has a native stack."""
    threads = [thread for thread in dump["threads"] if thread.get("unwound")]
    return dump["event"]["kind"] == "snapshot" and any("repeat" in functions(thread, "python") for thread in threads)


@pytest.mark.parametrize(
    ("source", "ranks"),
    [
        pytest.param(ASYNCIO, 1, id="asyncio"),
        pytest.param(GRPC, 1, id="grpc", marks=[pytest.mark.wide, needs("grpc")]),
        pytest.param(GLOO, 2, id="gloo", marks=[pytest.mark.wide, needs("torch")]),
    ],
)
def test_a_job_gives_the_same_results_under_a_snapshot_every_50_ms(tmp_path, source, ranks):
    expected = results_of(tmp_path / "alone", source, ranks, watched=False)
    assert results_of(tmp_path / "watched", source, ranks, watched=True) == expected
    for rank in range(ranks):
        dumps = map(read_dump, (tmp_path / "watched" / str(rank)).glob("*.json"))
        assert sum(map(shows_the_job_at_work, dumps)) >= SNAPSHOTS
