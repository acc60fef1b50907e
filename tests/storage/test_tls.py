"""S3 behind a certificate that only the URI's options make acceptable."""

import pickle

import pytest

from gpu_loader import Catalog, FileError
from tests.catalog.tables import values, write
from tests.storage.proxy import Proxy
from tests.storage.web import certificate


@pytest.fixture
def secured(bucket, tmp_path):
    """A bucket's URI over TLS, and the certificate's file."""
    context, authority = certificate(tmp_path)
    bucket.proxy.stop()
    bucket.proxy = Proxy(bucket.proxy.upstream_port, context)
    write(tmp_path / "data/a.parquet", {"id": range(10)})
    return bucket.upload(tmp_path / "data").replace("scheme=http", "scheme=https"), authority


@pytest.mark.parametrize(
    "option", ["tls_ca_file_path={file}", "tls_ca_dir_path={file.parent}", "tls_verify_certificates=false"]
)
def test_each_tls_option_is_kept_also_by_a_pickle(secured, option):
    uri, authority = secured
    catalog = Catalog.scan(f"{uri}&{option.format(file=authority)}", retries=0)
    assert values(catalog) == list(range(10))
    assert values(pickle.loads(pickle.dumps(catalog))) == list(range(10))  # noqa: S301


def test_an_unknown_authority_is_named(secured):
    with pytest.raises(FileError, match="certificate is not trusted"):
        Catalog.scan(secured[0])
