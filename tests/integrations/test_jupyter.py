import json
import sys

import pytest

from support.crashing import run
from support.delivering import needs

NOTEBOOK = """
import time
from jupyter_client import KernelManager

kernel = KernelManager(ip="127.0.0.1")
kernel.start_kernel()
client = kernel.client()
client.start_channels()
client.wait_for_ready()
client.execute_interactive("import segvcatch, ctypes\\ndef peek(address):\\n    return ctypes.string_at(address)")
client.execute("size = 3\\nheader = peek(0)  # the cell's line")
while kernel.is_alive():
    time.sleep(0.05)
"""


@pytest.mark.wide
@needs("ipykernel", "jupyter_client")
@pytest.mark.parametrize("report", [0, 1])
def test_after_a_kernel_has_died_symbolize_shows_the_cells_line(cli, tmp_path, report):
    homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"), tmp_path)
    result = run([sys.executable, "-c", NOTEBOOK], env={**homes, "SEGVCATCH_REPORT": report})
    assert result.returncode == 0, result.stderr
    text = cli("symbolize").out
    assert "header = peek(0)  # the cell's line" in text
    assert "return ctypes.string_at(address)" in text


RESTART = """
import json, os, signal, sys, time
from jupyter_client import KernelManager

def start():
    kernel = KernelManager(ip="127.0.0.1")
    kernel.start_kernel()
    return kernel

def execute(kernel, *cells):
    client, texts = kernel.client(), []
    client.start_channels()
    client.wait_for_ready()
    for cell in cells:
        texts.append("")
        client.execute_interactive(cell, output_hook=lambda m: texts.append(texts.pop() + m["content"].get("text", "")))
    return client, texts

kernel, other = start(), start()
client, _ = execute(kernel, "import segvcatch, ctypes, os, time")
client.execute(sys.argv[1])
while kernel.is_alive() or not os.path.exists(kernel.connection_file + ".segvcatch"):
    time.sleep(0.05)
client.stop_channels()  # the next one has its identity
kernel.restart_kernel(now=True)
print(json.dumps([execute(one, sys.argv[2], "pass")[1] for one in (other, kernel)]))
for one in (kernel, other):
    one.shutdown_kernel(now=True)
"""


@pytest.mark.wide
@needs("ipykernel", "jupyter_client")
@pytest.mark.parametrize(
    ("death", "first_cell", "variables", "words"),
    [
        ("header = ctypes.string_at(0)", "import segvcatch", {}, "header = ctypes.string_at(0)"),
        ("header = ctypes.string_at(0)", "pass", {"SEGVCATCH_AUTO": 1}, "Null pointer read"),
        ("time.sleep(2); os.kill(os.getpid(), 9)", "pass", {"SEGVCATCH_AUTO": 1, "SEGVCATCH_WATCH": 1}, "SIGKILL"),
    ],
    ids=["armed in a cell", "armed at its start", "killed"],
)
def test_the_next_kernel_of_that_notebook_alone_shows_the_report_once(
    cli, tmp_path, death, first_cell, variables, words
):
    homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"), tmp_path)
    result = run([sys.executable, "-c", RESTART, death, first_cell], env={**homes, **variables})
    assert result.returncode == 0, result.stderr
    others, (first, second) = json.loads(result.stdout.splitlines()[-1])
    assert (others, second) == (["", ""], "")
    assert "last kernel died" in first and words in first
