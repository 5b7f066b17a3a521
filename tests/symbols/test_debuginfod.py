"""Debug files are fetched from a real HTTP server on loopback, which may fail in every way."""

import contextlib
import http.server
import json
import os
import pty
import socket
import subprocess
import sys
import threading
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from support.crashing import crashing_thread, functions, segvcatch
from support.libraries import CALLS, FUNCTIONS, NO_LOADED_TABLE, build, crash_in, named, split_off, tool
from support.servers import Authority, Receiver


class Server(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests = {}, []
        self.send = lambda handler, data: handler.wfile.write(data)
        self.ended = threading.Event()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.login = self.headers["Authorization"]
        data = self.server.files.get(self.path, 404)
        if isinstance(data, int):
            self.send_error(data)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.server.send(self, data)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


@pytest.fixture
def served(server, library, dump, tmp_path):
    """The path at which the server has the debug file of `library`, which is stripped."""
    path = f"/buildid/{named(dump).module.code_id}/debuginfo"
    server.files[path] = split_off(library, tmp_path / "away" / "debug").read_bytes()
    return path


def fetch(dump, *urls, **options):
    warnings = []
    return named(dump, debuginfod=urls, warn=warnings.append, **options), warnings


def test_a_debug_file_is_fetched_once_and_a_miss_is_remembered(server, served, dump):
    for _ in range(2):
        assert fetch(dump, f"{server.url}/empty")[0].module.symbols == "exports"
    for _ in range(2):
        result, warnings = fetch(dump, server.url + "/")
        assert (result.calls, warnings) == (CALLS, [])
    assert [path for path in server.requests if path.endswith(served)] == [f"/empty{served}", served]


def test_the_library_itself_is_fetched_when_there_is_no_debug_file(server, library, dump):
    tool("strip", "--strip-debug", library)
    server.files[f"/buildid/{named(dump).module.code_id}/executable"] = library.read_bytes()
    library.unlink()
    assert fetch(dump, server.url)[0].functions == FUNCTIONS


def test_the_command_asks_the_servers_of_the_variable_or_the_flag(server, served, dump):
    def names(*flags, **env):
        return functions(crashing_thread(json.loads(segvcatch("symbolize", "--json", *flags, dump, env=env).stdout)))

    assert "geometry::poke(int)" not in names("--debuginfod", "", DEBUGINFOD_URLS=server.url)
    assert server.requests == []
    assert "geometry::poke(int)" in names(DEBUGINFOD_URLS=f"ima:ignore {server.url}/empty {server.url}")


def test_the_reporter_asks_no_server(server, served, library, tmp_path):
    path = crash_in(library, tmp_path / "reported", env={"SEGVCATCH_REPORT": 1, "DEBUGINFOD_URLS": server.url})
    assert "draw" in functions(crashing_thread(json.loads(path.read_text())))
    assert server.requests == []


def test_elfutils_own_cache_is_used_and_its_empty_file_is_a_miss(server, served, dump, cache):
    folder = cache.parent / "debuginfod_client" / served.split("/")[2]
    folder.mkdir(parents=True)
    (folder / "debuginfo").touch()
    assert named(dump).module.symbols == "exports"
    (folder / "debuginfo").write_bytes(server.files[served])
    assert named(dump).calls == CALLS


@pytest.mark.parametrize("fault", ["another build", "a page", "cut off", "error 500"])
def test_a_bad_answer_is_reported_and_not_kept(server, served, dump, tmp_path, fault):
    good = server.files[served]
    if fault == "cut off":
        server.send = lambda handler, data: handler.wfile.write(data[:-100])
    else:
        other = build(tmp_path / "other", "-O1").read_bytes()
        server.files[served] = {"another build": other, "a page": b"<html>Sign in</html>", "error 500": 500}[fault]
    result, warnings = fetch(dump, server.url)
    assert result.module.symbols == "exports"
    assert len(warnings) == 1 and server.url in warnings[0]
    server.files[served], server.send = good, lambda handler, data: handler.wfile.write(data)
    assert fetch(dump, server.url)[0].calls == CALLS


@pytest.mark.parametrize("pause", [None, 0.02], ids=["silent", "dripping"])
def test_a_slow_server_is_dropped_after_one_time_out(server, served, dump, monkeypatch, pause):
    def drip(handler, data):
        for byte in data:
            if server.ended.wait(pause):
                return
            handler.wfile.write(bytes([byte]))

    server.send = drip
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "0.3")
    result, warnings = fetch(dump, server.url)
    assert result.module.symbols == "exports"
    assert len(warnings) == 1 and "going on without it" in warnings[0]
    assert server.requests in ([served], [])


@pytest.mark.parametrize("variable", ["DEBUGINFOD_TIMEOUT", "DEBUGINFOD_MAXTIME"])
@pytest.mark.parametrize("trouble", ["silent", "trickle"])
def test_a_server_that_never_finishes_its_headers_is_dropped(server, served, dump, monkeypatch, variable, trouble):
    monkeypatch.setenv(variable, "0.3")
    with Receiver(trouble) as slow:
        _, warnings = fetch(dump, slow.url)
    assert len(warnings) == 1 and "going on without it" in warnings[0]


def test_a_download_that_keeps_moving_is_ended_only_by_maxtime(server, served, dump, monkeypatch):
    def steadily(handler, data):
        for start in range(0, len(data), 100_000):
            handler.wfile.write(data[start : start + 100_000])
            server.ended.wait(0.1)

    server.files[served] += bytes(2_000_000)
    server.send = steadily
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1.5")
    monkeypatch.setenv("DEBUGINFOD_MAXTIME", "1")
    assert "is not used: it takes longer than DEBUGINFOD_MAXTIME" in fetch(dump, server.url)[1][0]
    monkeypatch.setenv("DEBUGINFOD_MAXTIME", "0")
    assert fetch(dump, server.url)[0].calls == CALLS


@pytest.mark.parametrize(
    ("timeout", "delay", "is_used"), [("", 80, True), ("", 100, False), ("0", 9000, True), ("-1", 9000, True)]
)
def test_a_server_has_90_seconds_unless_the_limit_is_lifted(server, served, dump, monkeypatch, timeout, delay, is_used):
    """The server moves the client's clock on, in place of waiting."""

    def answer(request):
        if request.path != served:
            return 404
        clock.monotonic = lambda: time.monotonic() + delay
        return 200, {}, server.files[served]

    clock = SimpleNamespace(monotonic=time.monotonic, time=time.time)
    monkeypatch.setattr("segvcatch.symbols.debuginfod.time", clock)
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", timeout)
    with Receiver(answer) as slow:
        assert (fetch(dump, slow.url)[0].calls == CALLS) == is_used


def test_a_folder_serves_as_a_server(server, served, dump, tmp_path):
    file = tmp_path / "my store" / served.lstrip("/")
    file.parent.mkdir(parents=True)
    file.write_bytes(server.files[served])
    result, warnings = fetch(dump, (tmp_path / "missing").as_uri(), (tmp_path / "my store").as_uri())
    assert (result.calls, warnings) == (CALLS, [])


def test_a_redirect_is_followed_without_the_login_and_with_its_own_proxy_choice(server, served, dump, monkeypatch):
    with Receiver(lambda request: (302, {"Location": server.url + urlsplit(request.path).path})) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", f"127.0.0.1:{server.server_port}")
        assert fetch(dump, proxy.url.replace("//", "//me:hunter2@"))[0].calls == CALLS
    assert proxy.requests[0].path.startswith("http://")
    assert (proxy.requests[0].headers["Authorization"], server.login) == ("Basic bWU6aHVudGVyMg==", None)


def test_authorities_and_no_proxy_ranges_count_as_for_uploads(server, served, dump, tmp_path, monkeypatch):
    def answer(request):
        return (200, {}, server.files[served]) if request.path == served else 404

    authority = Authority(tmp_path)
    with Receiver(answer, tls=authority.tls()) as secure, Receiver(403) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.0/8")
        assert "not trusted" in fetch(dump, secure.url)[1][0]
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority.path))
        assert fetch(dump, secure.url)[0].calls == CALLS


def test_the_next_server_is_asked_when_one_is_down(server, served, dump):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result, warnings = fetch(dump, f"http://127.0.0.1:{unused.getsockname()[1]}", server.url)
    assert result.calls == CALLS
    assert len(warnings) == 1 and "refused" in warnings[0]


def test_the_cache_stays_within_its_limit(server, served, dump, cache):
    size = len(server.files[served])
    result, warnings = fetch(dump, server.url, cache_bytes=size - 1)
    assert result.module.symbols == "exports" and "limit" in warnings[0]
    old = cache / "files" / "old.debuginfo"
    old.write_bytes(bytes(200_000))
    os.utime(old, (1, 1))
    assert fetch(dump, server.url, cache_bytes=200_000)[0].calls == CALLS
    assert not old.exists()
    assert sum(path.stat().st_size for path in old.parent.iterdir()) <= 200_000


def test_a_download_works_without_a_cache(server, served, dump, tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a file"))
    assert fetch(dump, server.url)[0].calls == CALLS


def test_a_build_id_cannot_steer_a_request_or_a_write(server, dump, cache):
    document = json.loads(dump.read_text())
    for module in document["modules"]:
        module["code_id"] = "../../../escape"
    dump.write_text(json.dumps(document))
    fetch(dump, server.url)
    assert server.requests == [] and not (cache / "files").exists()


def test_a_long_download_shows_a_bar_on_a_terminal(server, served, dump):
    def slowly(handler, data):
        handler.wfile.write(data[:100])
        server.ended.wait(0.5)
        handler.wfile.write(data[100:])

    server.send = slowly
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "segvcatch", "symbolize", "--debuginfod", server.url, dump]
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env={**os.environ, "TERM": "xterm"}):
        os.close(theirs)
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert b"Fetching symbols for libshapes.so" in shown


def test_a_stack_is_unwound_with_a_fetched_table(server, tmp_path):
    library = build(tmp_path / "lib", *NO_LOADED_TABLE)
    debug = split_off(library, tmp_path / "away" / "debug")
    dump = crash_in(library, tmp_path / "job")
    server.files[f"/buildid/{named(dump).module.code_id}/debuginfo"] = debug.read_bytes()
    assert any(frame.is_guess for frame in named(dump).frames)
    assert [frame.trust for frame in fetch(dump, server.url)[0].frames] == ["context", "cfi", "cfi"]


def test_a_login_in_the_url_is_sent_and_never_shown(server, served, dump):
    server.files[served] = 401
    _, warnings = fetch(dump, server.url.replace("//", "//me:hunter2@"))
    assert server.login == "Basic bWU6aHVudGVyMg=="
    assert warnings == [f"debuginfod server {server.url}: it answered 401 for libshapes.so"]
