"""pyarrow's S3 file system for a URI, with this package's time limits."""

import os
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

import pyarrow.fs as pafs

from gpu_loader.storage.backends import ArrowBackend
from gpu_loader.storage.options import StoreOptions
from gpu_loader.storage.uri import Uri

# The options of a URI that S3FileSystem's constructor takes too.
_TEXTS = {"endpoint_override", "region", "scheme", "tls_ca_file_path"}
_FLAGS = {"allow_bucket_creation", "allow_bucket_deletion", "allow_delayed_open"}


@dataclass(frozen=True, repr=False)
class S3Backend(ArrowBackend):
    uri: Uri
    options: StoreOptions

    def __reduce__(self) -> tuple[Any, ...]:
        # pyarrow's own pickle leaves out the retry strategy and most TLS options.
        return _connect_again, (self.uri, self.options)


def connect_s3(uri: Uri, options: StoreOptions) -> tuple[S3Backend, str]:
    """The backend, and the URI's path in it."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint:
        # Unless the URI names the endpoint, pyarrow may ask Amazon for the bucket's region.
        uri = _with_default(uri, "endpoint_override", endpoint)
    filesystem, path = pafs.FileSystem.from_uri(uri.escaped())
    if filesystem.region:
        uri = _with_default(uri, "region", filesystem.region)
    given = dict(parse_qsl(uri.query, keep_blank_values=True))
    # Only a URI can set the other options, and only the constructor the time limits. The options win.
    if given.keys() <= _TEXTS | _FLAGS:
        settings: dict[str, Any] = {
            name: value.lower() in ("1", "true") if name in _FLAGS else value for name, value in given.items()
        }
        if uri.user:
            settings |= {"access_key": unquote(uri.user), "secret_key": unquote(uri.password or "")}
        filesystem = pafs.S3FileSystem(
            **settings,
            connect_timeout=options.timeout,
            request_timeout=options.timeout,
            # The SDK's quick retries save a long listing from starting over.
            retry_strategy=pafs.AwsDefaultS3RetryStrategy(max_attempts=min(options.retries, 2)),
        )
    return S3Backend(filesystem, uri, options), path


def _connect_again(uri: Uri, options: StoreOptions) -> S3Backend:
    return connect_s3(uri, options)[0]


def _with_default(uri: Uri, name: str, value: str) -> Uri:
    if name in uri.options:
        return uri
    return replace(uri, query=f"{uri.query}&{name}={quote(value, safe='')}".lstrip("&"))
