"""Object stores on loopback, with dummy keys."""

import os
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from pyarrow.fs import S3FileSystem

from tests.jobs import free_port

STORES = Path(__file__).parents[2] / ".venvs"
MINIO = STORES / "minio/bin/minio"
KEY_ID, SECRET = "DUMMYKEYID", "dummy/secret+key"
# With these, no client looks for a profile, a region or a role anywhere else.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY_ID,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


def s3_uri(port, path, secret=SECRET):
    options = f"scheme=http&endpoint_override=127.0.0.1:{port}&region=us-east-1"
    return f"s3://{KEY_ID}:{quote(secret, safe='')}@{path}?{options}"


def s3_filesystem(port):
    return S3FileSystem(
        access_key=KEY_ID,
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=f"127.0.0.1:{port}",
        scheme="http",
        allow_bucket_creation=True,
    )


@contextmanager
def s3_server(kind):
    """Run "moto" or "minio", and give its port."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if kind == "moto":
            command, env, probe = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], {}, ""
        else:
            command = [
                MINIO,
                "server",
                folder,
                "--address",
                f"127.0.0.1:{port}",
                "--certs-dir",
                f"{folder}/.certs",
            ]
            env = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET}
            env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
            probe = "minio/health/cluster"
        with serving(command, f"http://127.0.0.1:{port}/{probe}", env):
            yield port


@contextmanager
def serving(command, url, env=None):
    """Run a server for as long as the block lasts, from the moment that `url` answers."""
    with tempfile.TemporaryFile("w+") as log:
        environment = {**os.environ, **ENVIRONMENT, **(env or {})}
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
        try:
            deadline = time.monotonic() + 120
            while not _answers(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(0.1)
            yield
        finally:
            process.kill()
            process.wait()


def _answers(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10).close()
    except urllib.error.HTTPError as error:
        return error.code < 500
    except OSError:
        return False
    return True
