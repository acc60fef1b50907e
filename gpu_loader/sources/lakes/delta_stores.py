"""deltalake reads the log and pyarrow the data, so each must be told what the other knows of the store."""

import math
import os
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

import pyarrow.fs as pafs

from gpu_loader.errors import ArgumentError
from gpu_loader.storage.options import StoreOptions
from gpu_loader.storage.remote import RemoteStore
from gpu_loader.storage.store import Store
from gpu_loader.storage.uri import is_uri

# pyarrow's names, and deltalake's without their `aws_`.
_S3_NAMES = {
    "access_key": "access_key_id",
    "secret_key": "secret_access_key",
    "session_token": "session_token",
    "region": "region",
    "endpoint_override": "endpoint_url",
    "role_arn": "iam_role_arn",
}
_S3_ALIASES = {
    "token": "session_token",
    "default_region": "region",
    "endpoint": "endpoint_url",
    "s3_assume_role_arn": "iam_role_arn",
}
_S3_FLAGS = {"anonymous": "skip_signature", "force_virtual_addressing": "virtual_hosted_style_request"}
_CLOUDS = ("gs://", "abfs://", "abfss://", "hdfs://", "viewfs://")


def log_address(store: Store, root: str, own_filesystem: bool) -> tuple[str, dict[str, str]]:
    """The URI and the `storage_options` with which deltalake finds a directory of ours.

    `own_filesystem` is whether the caller passed one, whose settings the environment may not have.
    """
    if not isinstance(store, RemoteStore):
        return PurePosixPath(root).as_uri(), {}
    filesystem, shown = store.backend.filesystem, store.show(root)
    limits = {"timeout": f"{math.ceil(store.options.timeout)}s", "max_retries": str(store.options.retries)}
    if isinstance(filesystem, pafs.S3FileSystem):
        given = filesystem.__reduce__()[1][0]  # pyarrow shows its settings in no other way.
        if given["endpoint_override"] and not is_uri(given["endpoint_override"]):
            given["endpoint_override"] = f"{given['scheme']}://{given['endpoint_override']}"
        options = {f"aws_{theirs}": given[ours] for ours, theirs in _S3_NAMES.items() if given[ours]}
        options |= {f"aws_{theirs}": "true" for ours, theirs in _S3_FLAGS.items() if given[ours]}
        if given["endpoint_override"].startswith("http:"):
            options["aws_allow_http"] = "true"
        return f"s3://{quote(root)}", options | limits
    if shown.startswith(_CLOUDS) and not (own_filesystem or store.query or any(store.secrets)):
        return quote(shown, safe="/:@"), limits  # Both libraries find their credentials in the environment.
    raise ArgumentError(
        f"{shown} is a Delta table, and deltalake cannot read its log through this file system; pass "
        "deltalake.DeltaTable(uri, storage_options=...) in place of the path, and the file system "
        "as filesystem="
    )


def data_filesystem(uri: str, storage_options: Mapping[str, str], options: StoreOptions) -> Any:
    """The file system that a `DeltaTable`'s options stand for. None leaves it to the environment."""
    if not storage_options:
        return None
    if not uri.startswith(("s3://", "s3a://")):
        raise ArgumentError(
            f"the storage_options of {uri} serve only its log; pass filesystem= as well, for its data"
        )
    named = {name.lower().removeprefix("aws_"): str(value) for name, value in storage_options.items()}
    given = {_S3_ALIASES.get(name, name): value for name, value in named.items()}
    given.setdefault("endpoint_url", os.environ.get("AWS_ENDPOINT_URL", ""))
    return pafs.S3FileSystem(
        **{ours: given[theirs] for ours, theirs in _S3_NAMES.items() if given.get(theirs)},
        **{ours: given.get(theirs, "").lower() in ("true", "1") for ours, theirs in _S3_FLAGS.items()},
        connect_timeout=options.timeout,
        request_timeout=options.timeout,
    )
