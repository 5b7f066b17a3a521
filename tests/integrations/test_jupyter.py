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
