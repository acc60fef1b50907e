"""`gs://` and `abfs://` through pyarrow's own clients, against emulators on loopback."""

import base64
from urllib.parse import quote

import pyarrow.fs
import pytest

from gpu_loader import Catalog, FileError
from tests.catalog.tables import values
from tests.jobs import free_port
from tests.storage.servers import STORES, serving

pytestmark = pytest.mark.slow

AZURE_KEY = base64.b64encode(b"a dummy key").decode()


def google(port, folder):
    command = [STORES / "stores/bin/gcp-storage-emulator", "start", "--host", "127.0.0.1", "--port", port]
    query = f"scheme=http&endpoint_override=127.0.0.1:{port}"
    return [*command, "--in-memory", "--default-bucket", "data"], f"gs://anonymous@data/{{}}?{query}"


def azure(port, folder):
    command = [
        STORES / "azurite/node_modules/.bin/azurite-blob",
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        port,
    ]
    command += ["--location", folder, "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    return command, f"abfs://dummy:{quote(AZURE_KEY, safe='')}@127.0.0.1:{port}/data/{{}}?enable_tls=false"


@pytest.mark.parametrize("cloud", [google, azure])
def test_a_bucket_gives_the_local_rows(cloud, clicks, tmp_path):
    port = free_port()
    command, uri = cloud(port, tmp_path)
    with serving(command, f"http://127.0.0.1:{port}/", {"AZURITE_ACCOUNTS": f"dummy:{AZURE_KEY}"}):
        filesystem, root = pyarrow.fs.FileSystem.from_uri(uri.format("t"))
        filesystem.create_dir("data")
        for path in clicks.rglob("*.parquet"):
            with filesystem.open_output_stream(f"{root}/{path.relative_to(clicks)}") as stream:
                stream.write(path.read_bytes())

        local, remote = Catalog.scan(clicks), Catalog.scan(uri.format("t"))
        assert remote.fingerprint == local.fingerprint
        assert values(remote, "a", shuffle=True) == values(local, "a", shuffle=True)
        assert Catalog.scan(uri.format("t/day=*/*.parquet")).fingerprint == local.fingerprint

        remote.save()
        assert values(Catalog.load(uri.format("t")), "id") == values(local, "id")
        with pytest.raises(FileError, match="does not exist") as caught:
            Catalog.scan(uri.format("nothing.parquet"))
        assert AZURE_KEY.rstrip("=") not in f"{caught.value}{remote!r}{remote.files}"
