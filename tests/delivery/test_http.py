import base64
import socket
import subprocess
import sys
import time
from email.utils import formatdate

import pytest
import urllib3

from segvcatch.format import model
from support import made_up
from support.crashing import schema_validator
from support.servers import Authority, Receiver, closed_port

TOKEN = "t0ken-of-the-job"


@pytest.fixture
def serve(cli, receiver):
    """`serve(*answers)` starts a server and makes it the destination."""

    def start(*answers, **options):
        server = receiver(*answers, **options)
        cli.set(SEGVCATCH_UPLOAD_URL=f"{server.url}/in", SEGVCATCH_UPLOAD_TOKEN=TOKEN)
        return server

    return start


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def test_a_dump_is_one_gzipped_post_with_its_id_and_the_token(cli, serve):
    server, dump = serve(201), made_up.null_read()
    cli.add(dump)
    assert cli("upload").status == 0
    [request] = server.requests
    assert (request.method, request.path, server.keys) == ("POST", "/in", [dump.id])
    assert request.headers["Authorization"] == f"Bearer {TOKEN}"
    assert request.headers["Content-Encoding"] == "gzip"
    schema_validator().validate(request.dump)
    assert request.dump["id"] == dump.id


@pytest.mark.parametrize(("setting", "is_sent"), [(0, False), (1, True)])
def test_raw_memory_is_sent_only_on_request(cli, serve, setting, is_sent):
    server, dump = serve(), made_up.null_read()
    dump.threads[0].stack_memory = model.Memory(1, b"stack")
    cli.add(dump)
    cli.set(SEGVCATCH_UPLOAD_MEMORY=setting)
    cli("upload")
    sent = server.requests[0].dump
    assert ("stack_memory" in sent["threads"][0], "withheld" in sent) == (is_sent, not is_sent)


@pytest.mark.parametrize("trouble", [503, 500, 429, "cut"])
def test_a_transient_failure_is_tried_again_with_the_same_key(cli, serve, trouble):
    server, path = serve(trouble, trouble, 200), cli.add()
    assert cli("upload").status == 0
    assert server.keys == [path.stem] * 3


def test_a_slow_server_is_waited_for(cli, serve):
    server, _ = serve("slow"), cli.add()
    assert cli("upload").status == 0
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [("silent", "no answer in time"), ("trickle", "no answer in time"), ("cut", "was cut"), (503, "HTTP 503")],
)
def test_what_fails_stays_on_disk_and_goes_next_time(cli, serve, trouble, reason):
    server, path = serve(trouble), cli.add()
    before = path.read_bytes()
    result = cli("upload", "--timeout", 0.3 if reason == "no answer in time" else 30)
    assert (result.status, path.read_bytes()) == (1, before)
    assert reason in result.err
    server.answers = [200]
    assert "1 sent" in cli("upload").out


def test_a_server_that_is_down_is_given_up_after_a_few_dumps(cli):
    paths = [cli.add() for _ in range(5)]
    with closed_port() as port:
        cli.set(SEGVCATCH_UPLOAD_URL=f"http://127.0.0.1:{port}/")
        result = cli("upload")
    assert result.status == 1
    assert "and 4 more dumps" in result.err
    assert "Connection refused" in result.err
    assert all(path.exists() for path in paths)


def test_a_refused_token_stops_the_upload_and_is_not_shown(cli, serve):
    server, _, _ = serve(401), cli.add(), cli.add()
    result = cli("upload")
    assert (result.status, len(server.requests)) == (1, 1)
    assert "401" in result.err
    assert "SEGVCATCH_UPLOAD_TOKEN" in result.err
    assert TOKEN not in result.err + result.out


def test_a_dump_that_is_too_large_does_not_hold_up_the_others(cli, serve):
    server, _, _ = serve(413, 200), cli.add(), cli.add()
    result = cli("upload")
    assert (result.status, len(set(server.keys)), len(server.keys)) == (1, 2, 2)
    assert "413" in result.err
    assert "1 sent, 0 already there, 1 still waiting" in result.out


def test_retry_after_is_honoured(cli, serve):
    server, _ = serve((429, {"Retry-After": "0.4"}), 200), cli.add()
    assert cli("upload").status == 0
    assert server.requests[1].time - server.requests[0].time >= 0.4


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_ends_the_upload_and_is_reported(cli, serve, as_date):
    wait = formatdate(time.time() + 3600, usegmt=True) if as_date else "3600"
    server, _, _ = serve((503, {"Retry-After": wait})), cli.add(), cli.add()
    result = cli("upload")
    assert (result.status, len(server.requests)) == (1, 1)
    assert "it asks to wait 3" in result.err


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_takes_neither_the_token_nor_the_dump_elsewhere(cli, serve, status):
    with Receiver() as elsewhere:
        serve((status, {"Location": elsewhere.url}))
        cli.add()
        result = cli("upload")
    assert (result.status, elsewhere.requests) == (1, [])
    assert elsewhere.url in result.err


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_https_is_verified_against_the_named_authority(cli, serve, authority, variable):
    server, _ = serve(tls=authority.tls()), cli.add()
    refused = cli("upload")
    assert (refused.status, server.requests) == (1, [])
    assert "certificate is not trusted" in refused.err
    cli.set(**{variable: authority.path})
    assert cli("upload").status == 0
    assert len(server.requests) == 1


@pytest.mark.parametrize("host", ["127.0.0.1", "dumps.test"])
@pytest.mark.parametrize("certified", ["127.0.0.1", "127.0.0.2", "dumps.test", "other.test"])
def test_a_certificate_counts_only_for_its_own_host(cli, serve, authority, monkeypatch, host, certified):
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: look_up("127.0.0.1", *rest))
    server, _ = serve(tls=authority.tls(certified)), cli.add()
    cli.set(SSL_CERT_FILE=authority.path, SEGVCATCH_UPLOAD_URL=server.url.replace("127.0.0.1", host))
    result = cli("upload")
    assert (len(server.requests), "its certificate is" in result.err) == (host == certified, host != certified)


def test_the_systems_folder_of_authorities_counts_beside_a_named_bundle(cli, serve, authority, tmp_path):
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    (tmp_path / "other").mkdir()
    server, _ = serve(tls=authority.tls()), cli.add()
    cli.set(SSL_CERT_DIR=tmp_path, REQUESTS_CA_BUNDLE=Authority(tmp_path / "other").path)
    assert (cli("upload").status, len(server.requests)) == (0, 1)


@pytest.mark.parametrize("system_has", ["nothing", "a file", "a folder"])
def test_certifis_authorities_count_only_where_python_finds_none(
    cli, serve, authority, tmp_path, monkeypatch, system_has
):
    monkeypatch.setattr("certifi.where", lambda: str(authority.path))
    system = tmp_path / "system"
    system.mkdir()
    if system_has != "nothing":
        Authority(system).path.rename(system / ("bundle.pem" if system_has == "a file" else "01234567.0"))
    cli.set(SSL_CERT_FILE=system / "bundle.pem", SSL_CERT_DIR=system, REQUESTS_CA_BUNDLE="", CURL_CA_BUNDLE="")
    server, _ = serve(tls=authority.tls()), cli.add()
    result = cli("upload")
    assert (len(server.requests), "not trusted" in result.err) == ((1, False) if system_has == "nothing" else (0, True))


def test_a_bundle_that_cannot_be_read_is_named_and_does_not_stop_plain_http(cli, serve, authority, tmp_path):
    cli.set(CURL_CA_BUNDLE=tmp_path / "missing.pem")
    serve(tls=authority.tls()), cli.add()
    assert "CURL_CA_BUNDLE=" in cli("upload").err
    serve()
    assert cli("upload").status == 0


@pytest.mark.parametrize(
    ("no_proxy", "is_direct"),
    [
        ("", False),
        ("10.0.0.0/8,.example.test,127.0.0.1:1", False),
        ("127.0.0.1", True),
        ("127.0.0.1:{port}", True),
        ("localhost, 127.0.0.0/8", True),
        ("*", True),
    ],
)
def test_the_proxy_is_used_unless_no_proxy_covers_the_server(cli, serve, no_proxy, is_direct):
    server, _ = serve(), cli.add()
    with Receiver() as proxy:
        cli.set(http_proxy=proxy.url, NO_PROXY=no_proxy.format(port=server.server_port))
        assert cli("upload").status == 0
    assert [request.path for request in proxy.requests] == ([] if is_direct else [f"{server.url}/in"])
    assert len(server.requests) == is_direct


def test_a_proxy_needs_no_scheme_and_gets_its_own_login(cli, serve):
    serve(), cli.add()
    with Receiver() as proxy:
        cli.set(http_proxy=f"me:hunter2@127.0.0.1:{proxy.server_port}")
        assert cli("upload").status == 0
    assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic bWU6aHVudGVyMg=="


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_speaks_tls_is_verified_against_the_named_authority(cli, serve, authority, scheme):
    if scheme == "https" and urllib3.__version__.startswith("1."):
        pytest.skip("urllib3 1.26 cannot verify a proxy that has only an IP address")
    serve(tls=authority.tls() if scheme == "https" else None), cli.add()
    with Receiver(403, tls=authority.tls()) as proxy:
        cli.set(**{f"{scheme}_proxy": proxy.url})
        assert "not trusted" in cli("upload").err
        assert proxy.requests == []
        cli.set(REQUESTS_CA_BUNDLE=authority.path)
        assert "403" in cli("upload").err


def test_a_proxy_that_is_down_is_blamed_without_its_password(cli, serve):
    serve(), cli.add()
    with closed_port() as port:
        cli.set(http_proxy=f"http://me:hunter2@127.0.0.1:{port}")
        result = cli("upload")
    assert "the proxy: Connection refused" in result.err
    assert "hunter2" not in result.err


def test_all_proxy_is_not_read(cli, serve):
    server, _ = serve(), cli.add()
    with closed_port() as port:
        cli.set(all_proxy=f"socks5://127.0.0.1:{port}")
        assert (cli("upload").status, len(server.requests)) == (0, 1)


@pytest.mark.parametrize(("token", "header"), [(TOKEN, f"Bearer {TOKEN}"), ("", None)])
def test_a_login_in_netrc_is_never_sent(cli, serve, tmp_path, token, header):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    server, _ = serve(), cli.add()
    cli.set(NETRC=tmp_path / "netrc", SEGVCATCH_UPLOAD_TOKEN=token)
    assert cli("upload").status == 0
    assert server.requests[0].headers["Authorization"] == header


@pytest.mark.parametrize(
    ("token", "reason"),
    [
        ("hunter2\nX-Other: 1", "SEGVCATCH_UPLOAD_TOKEN is not valid: it must be one line"),
        ("hunter2é", "the token or key has a line break, or characters that are not ASCII"),
    ],
)
def test_a_token_that_fits_no_header_is_explained_and_not_shown(cli, serve, token, reason):
    server, _ = serve(), cli.add()
    cli.set(SEGVCATCH_UPLOAD_TOKEN=token)
    result = cli("upload")
    assert (server.requests, "hunter2" in result.err) == ([], False)
    assert reason in result.err


def test_naming_a_destination_does_not_load_the_http_client(cli, serve):
    cli.set(SEGVCATCH_SENTRY_DSN=serve().dsn)
    cli.add()
    command = [sys.executable, "-X", "importtime", "-m", "segvcatch", "list"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "segvcatch.delivery.posting" in imported
    assert "urllib3" not in imported


def test_an_https_proxy_is_asked_for_a_tunnel_and_never_sees_the_token(cli, serve, authority):
    serve(tls=authority.tls())
    cli.add()
    with Receiver(403) as proxy:
        cli.set(https_proxy=proxy.url)
        assert cli("upload").status == 1
    assert {request.method for request in proxy.requests} == {"CONNECT"}
    assert TOKEN not in str(proxy.requests[0].headers)


def test_credentials_in_the_url_are_used_but_not_shown(cli):
    cli.add()
    with Receiver(403) as server:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url.replace("://", "://me:pass%21word@") + "/in?sig=signed-value")
        result = cli("upload")
    assert server.requests[0].headers["Authorization"] == "Basic " + base64.b64encode(b"me:pass!word").decode()
    assert server.requests[0].path == "/in?sig=signed-value"
    assert "21word" not in result.out + result.err
    assert "signed-value" not in result.out + result.err


@pytest.mark.parametrize("url", ["http://127.0.0.1:port/in", "http://[::1/in", "http:///in"])
def test_a_malformed_url_is_one_line_of_error(cli, url):
    cli.add()
    cli.set(SEGVCATCH_UPLOAD_URL=url)
    result = cli("upload")
    assert (result.status, result.err.count("\n")) == (1, 1)


def test_an_id_that_is_not_ours_reaches_no_header_or_path(cli, serve):
    server = serve()
    cli.add(made_up.null_read(id="../../x\r\nX-Injected: 1"), "odd.json")
    assert cli("upload").status == 0
    assert "X-Injected" not in server.requests[0].headers
    assert "1 already there" in cli("upload").out
