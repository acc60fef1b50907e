"""`gs://` and `abfs://` through pyarrow's own clients, against emulators on loopback.

Each URI carries its credentials, so that no client goes looking for any.
"""

import base64
import hmac
from urllib.parse import urlencode

import pyarrow.fs
import pytest

from gpu_loader import Catalog, FileError
from tests.catalog.tables import values
from tests.jobs import free_port
from tests.storage.servers import STORES, serving

pytestmark = pytest.mark.slow

AZURE_KEY = b"a dummy key"
GRANT = {"sp": "rwdlac", "ss": "b", "srt": "sco", "se": "2100-01-01T00:00:00Z", "sv": "2019-12-12"}
SIGNED = "dummy\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n{sv}\n".format(**GRANT)
SIGNATURE = base64.b64encode(hmac.digest(AZURE_KEY, SIGNED.encode(), "sha256")).decode()


def google(port, folder):
    command = [STORES / "stores/bin/gcp-storage-emulator", "start", "--host", "127.0.0.1", "--port", port]
    query = f"scheme=http&endpoint_override=127.0.0.1:{port}"
    return [*command, "--in-memory", "--default-bucket", "data"], f"gs://anonymous@data/{{}}?{query}"


def azure(port, folder):
    command = [STORES / "azurite/node_modules/.bin/azurite-blob", "--location", folder, "--silent"]
    command += ["--blobHost", "127.0.0.1", "--blobPort", port, "--disableTelemetry", "--skipApiVersionCheck"]
    query = urlencode({"enable_tls": "false", **GRANT, "sig": SIGNATURE})
    return command, f"abfs://dummy@127.0.0.1:{port}/data/{{}}?{query}"


@pytest.mark.parametrize("cloud", [google, azure])
def test_a_bucket_gives_the_local_rows(cloud, clicks, tmp_path):
    port = free_port()
    command, uri = cloud(port, tmp_path)
    accounts = {"AZURITE_ACCOUNTS": f"dummy:{base64.b64encode(AZURE_KEY).decode()}"}
    with serving(command, f"http://127.0.0.1:{port}/", accounts):
        filesystem, root = pyarrow.fs.FileSystem.from_uri(uri.format("t"))
        # Only one of the partitions gets a directory marker.
        filesystem.create_dir(f"{root}/day=1")
        for path in clicks.rglob("*.parquet"):
            with filesystem.open_output_stream(f"{root}/{path.relative_to(clicks)}") as stream:
                stream.write(path.read_bytes())

        local, remote = Catalog.scan(clicks), Catalog.scan(uri.format("t"))
        assert remote.fingerprint == local.fingerprint
        assert values(remote, "a", shuffle=True) == values(local, "a", shuffle=True)
        assert Catalog.scan(uri.format("t/day=*/*.parquet")).fingerprint == local.fingerprint

        saved = remote.save()
        assert values(Catalog.load(uri.format("t")), "id") == values(local, "id")
        with pytest.raises(FileError, match="does not exist") as caught:
            Catalog.scan(uri.format("nothing.parquet"))
        assert "sig=" not in f"{caught.value}{remote!r}{remote.files}{saved}"

        filesystem.open_output_stream(f"{root}/inner/_delta_log/0.json").close()
        with pytest.raises(FileError, match="Delta"):
            Catalog.scan(uri.format("t"))
