import gzip
import json
import sys

import pytest

from segvcatch.dump import bucket
from support.delivering import NULL_READ, bug, needs
from support.servers import Receiver, free_port, serving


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

        client = bucket.client(attempts=1, silence=30)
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
