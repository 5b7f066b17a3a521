import base64
import ssl
import time
from email.utils import formatdate

import pytest
import trustme

from segvcatch.dump import model
from support import made_up
from support.crashing import schema_validator
from support.servers import Receiver, closed_port

TOKEN = "t0ken-of-the-job"


@pytest.fixture
def serve(cli):
    """`serve(*answers)` starts a server and makes it the destination."""
    servers = []

    def start(*answers, **options):
        servers.append(Receiver(*answers, **options))
        cli.set(SEGVCATCH_UPLOAD_URL=f"{servers[-1].url}/in", SEGVCATCH_UPLOAD_TOKEN=TOKEN)
        return servers[-1]

    yield start
    for server in servers:
        server.__exit__()


@pytest.fixture
def authority(tmp_path):
    """A certificate authority's file, and a way to make server settings for a name that it signed."""
    issuer = trustme.CA()
    issuer.cert_pem.write_to_path(tmp_path / "ca.pem")

    def tls(name="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        issuer.issue_cert(name).configure_cert(context)
        return context

    return tmp_path / "ca.pem", tls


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
def test_a_passing_failure_is_tried_again_with_the_same_key(cli, serve, trouble):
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
    bundle, tls = authority
    server, _ = serve(tls=tls()), cli.add()
    refused = cli("upload")
    assert (refused.status, server.requests) == (1, [])
    assert "certificate is not trusted" in refused.err
    cli.set(**{variable: bundle})
    assert cli("upload").status == 0
    assert len(server.requests) == 1


def test_a_certificate_for_another_host_is_refused(cli, serve, authority):
    bundle, tls = authority
    server, _ = serve(tls=tls("other.test")), cli.add()
    cli.set(SSL_CERT_FILE=bundle)
    assert (cli("upload").status, server.requests) == (1, [])


def test_the_proxy_variables_are_honoured(cli, serve):
    server, _ = serve(), cli.add()
    with Receiver() as proxy:
        cli.set(http_proxy=proxy.url)
        cli("upload")
        cli.set(no_proxy="127.0.0.1")
        cli.add()
        cli("upload")
    assert [request.path for request in proxy.requests] == [f"{server.url}/in"]
    assert len(server.requests) == 1


def test_an_https_proxy_is_asked_for_a_tunnel_and_never_sees_the_token(cli, serve, authority):
    serve(tls=authority[1]())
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
