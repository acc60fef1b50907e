import pytest

from gpu_loader.storage.uri import Uri, redact


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("s3://id:se/cret@bucket/a@b/day=?/?region=eu", "s3://bucket/a@b/day=??region=eu"),
        ("s3://bucket/at=12:00/a@b", "s3://bucket/at=12:00/a@b"),
        ("hdfs://me@node:8020/a@b", "hdfs://me@node:8020/a@b"),
        ("hdfs://node:8020/a@b", "hdfs://node:8020/a@b"),
        ("abfs://box:secret@account.example/a?sv=1&sig=secret", "abfs://box@account.example/a"),
        ("https://token@host.example/a", "https://host.example/a"),
    ],
)
def test_an_address_keeps_the_place_and_drops_the_credentials(text, address):
    uri = Uri.parse(text)
    assert uri.shown + uri.plain_query == address


def test_redaction_needs_no_list_for_secrets_in_urls():
    message = "GET https://me:hunter2@host.example/a?X-Amz-Signature=abc&sig=def&part=1 failed for KNOWN"
    assert redact(message, ["KNOWN"]) == "GET https://***@host.example/a?***&***&part=1 failed for ***"
