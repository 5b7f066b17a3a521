import base64
import gzip
import hashlib
import json
import sys
from urllib.parse import urlsplit

import pytest

from segvcatch._settings import from_environment
from segvcatch.doctor.destinations import check_destinations
from segvcatch.store import bucket
from support.delivering import NULL_READ, bug, needs
from support.servers import Authority, Receiver, free_port, serving
from support.waiting import wait_until


@pytest.fixture
def use_s3(cli, tmp_path):
    """`use_s3(endpoint)` points boto3 at a server of ours, with dummy keys and no look-up of real ones."""

    def use(endpoint, url="s3://crashes/job-1"):
        cli.set(AWS_ACCESS_KEY_ID="testing", AWS_SECRET_ACCESS_KEY="testing", AWS_DEFAULT_REGION="us-east-1")
        cli.set(AWS_CONFIG_FILE=tmp_path / "none", AWS_SHARED_CREDENTIALS_FILE=tmp_path / "none")
        cli.set(AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL=endpoint, SEGVCATCH_UPLOAD_URL=url)
        bucket.client.cache_clear()

    yield use
    bucket.client.cache_clear()


def store_without_checksums():
    """An S3-compatible store that knows only Content-MD5, and requires it as a bucket with Object Lock does."""
    objects = {}

    def answer(request):
        headers = f"{request.headers}".lower()
        if any(word in headers for word in ("x-amz-checksum", "x-amz-sdk-checksum", "x-amz-trailer", "aws-chunked")):
            return 400, {}, b"<Error><Code>InvalidArgument</Code><Message>Unsupported header</Message></Error>"
        key = urlsplit(request.path).path.partition("/crashes")[2].lstrip("/")
        if request.method == "PUT":
            if request.headers["Content-MD5"] != base64.b64encode(hashlib.md5(request.body).digest()).decode():
                return 400, {}, b"<Error><Code>BadDigest</Code></Error>"
            objects[key] = request.body
            return 200
        listing = "".join(f"<Contents><Key>{name}</Key></Contents>" for name in objects)
        return 200, {}, objects[key] if key else f"<ListBucketResult>{listing}</ListBucketResult>".encode()

    return answer


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_store_that_refuses_the_newer_checksums_takes_dumps_and_gives_them_back(cli, use_s3, tmp_path, scheme):
    authority = Authority(tmp_path)
    cli.add(bug("a", 1)), cli.add(bug("a", 2))
    with Receiver(store_without_checksums(), tls=authority.tls() if scheme == "https" else None) as store:
        use_s3(store.url)
        cli.set(AWS_CA_BUNDLE=authority.path)
        assert "2 sent" in cli("upload").out
        result = cli.json("triage", "s3://crashes/job-1")
    assert ([group["count"] for group in result["groups"]], result["unreadable"]) == ([2], [])


def test_a_watched_job_with_no_shared_folder_has_its_verdict_in_the_bucket(cli, use_s3, crash):
    source = "import os, time\ndef cache_batches(): time.sleep(0.5); os.kill(os.getpid(), 1)\ncache_batches()"
    with Receiver(store_without_checksums()) as store:
        use_s3(store.url)
        job = crash(source, env={"SEGVCATCH_WATCH": 1, "SEGVCATCH_REPORT": 1})
        wait_until(lambda: any(".json.gz" in request.path for request in store.requests), "the upload")
        [here], [there] = (cli.json("triage", place)["jobs"] for place in (job.folder, "s3://crashes/job-1"))
        assert (there["cause"], there["summary"]) == ("terminated", here["summary"])
        journal = next(request.path for request in store.requests if ".journal.gz" in request.path)
        for name in (there["first_failure"]["path"], f"s3:/{journal}"):
            assert "cache_batches" in cli("symbolize", name).out


def test_the_user_may_ask_for_the_newer_checksums(cli, use_s3):
    pytest.importorskip("botocore", "1.36")
    cli.add()
    with Receiver(store_without_checksums()) as store:
        use_s3(store.url)
        cli.set(AWS_REQUEST_CHECKSUM_CALCULATION="when_supported")
        assert "Unsupported header" in cli("upload").err


@pytest.mark.parametrize(("no_proxy", "counts"), [("127.0.0.0/8", (1, 0)), ("10.0.0.0/8", (0, 1))])
def test_a_range_in_no_proxy_covers_the_store(cli, use_s3, no_proxy, counts):
    cli.add()
    with Receiver() as store, Receiver() as proxy:
        use_s3(store.url)
        cli.set(http_proxy=proxy.url, no_proxy=no_proxy)
        assert cli("upload").status == 0
    assert (len(store.requests), len(proxy.requests)) == counts


@pytest.mark.parametrize(("answer", "status"), [(200, "ok"), (403, "ok"), (404, "warning")])
def test_doctor_looks_for_the_bucket_and_writes_nothing(use_s3, answer, status):
    with Receiver(answer) as server:
        use_s3(server.url)
        [check] = check_destinations(from_environment()[0])
    assert (check.name, check.status, [request.method for request in server.requests]) == ("s3", status, ["HEAD"])


def test_without_boto3_the_error_says_what_to_install(cli, use_s3, monkeypatch):
    with Receiver() as server:
        use_s3(server.url)
        monkeypatch.setitem(sys.modules, "boto3", None)
        cli.add()
        sent, grouped = cli("upload"), cli("triage", "s3://crashes")
    assert (sent.status, grouped.status) == (1, 2)
    assert "needs boto3" in sent.err
    assert "needs boto3" in grouped.err


@pytest.mark.wide
@needs("moto", "flask")
def test_dumps_go_to_s3_and_are_triaged_from_there(cli, crash, use_s3, tmp_path):
    port = free_port()
    use_s3(f"http://127.0.0.1:{port}")
    with serving(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port, tmp_path / "moto.log"
    ):
        cli.add(bug("a", 1)), cli.add(bug("a", 2))
        no_bucket = cli("upload")
        assert no_bucket.status == 1
        assert "NoSuchBucket" in no_bucket.err
        assert cli("triage", "s3://crashes").status == 2

        client = bucket.client(attempts=1, timeout=30)
        client.create_bucket(Bucket="crashes")
        assert cli("upload").status == 0
        crashed = crash(f"{NULL_READ}load_sample()", env={"SEGVCATCH_REPORT": 1})
        keys = [entry["Key"] for entry in client.list_objects_v2(Bucket="crashes")["Contents"]]
        [key] = [key for key in keys if crashed.raw["id"] in key]
        sent = json.loads(gzip.decompress(client.get_object(Bucket="crashes", Key=key)["Body"].read()))
        assert (len(keys), sent["withheld"]) == (3, ["memory", "local_values"])

        client.put_object(Bucket="crashes", Key="job-1/broken.json", Body=b"nothing")
        client.put_object(Bucket="crashes", Key="job-10/other.json", Body=b"nothing")
        result = cli.json("triage", "s3://crashes/job-1")
    assert [group["count"] for group in result["groups"]] == [2, 1]
    assert [file["path"] for file in result["unreadable"]] == ["s3://crashes/job-1/broken.json"]
