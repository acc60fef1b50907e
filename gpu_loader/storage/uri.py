"""Take a URI apart, and keep its credentials out of all that is printed or stored."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*::)*[a-z][a-z0-9+.-]*://", re.IGNORECASE)
# A password may hold a bare slash, as AWS keys do, but `host:8020/a@b` has a port and no password.
_USER = re.compile(r"([^/@:]*)(?::(?!\d+/)([^@]*))?@")
# Any other `?` is a glob.
_QUERY = re.compile(r"\?(?=[\w-]+=)")
_PLAIN_OPTIONS = {"enable_tls", "endpoint_override", "project_id", "region", "retry_limit_seconds", "scheme"}
# Here the name before the `@` is a container, an account or a login, and is part of the address.
_PLAIN_USERS = {"abfs", "abfss", "az", "ftp", "gcs", "gs", "hdfs", "sftp", "ssh", "viewfs"}
_SECRET_NAME = re.compile(
    r"key|secret|token|password|passwd|credential|authorization|connection_string", re.I
)
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AZURE_CLIENT_SECRET")
_SECRET_TEXT = re.compile(
    r"(?i)(?<=://)[^/\s@:]*:[^\s@]+(?=@)|(?<=[?&])[\w-]*(?:sig|signature|token|credential|key|keyid|secret)=[^&\s'\"]+"
    # What a server may quote from a request's headers, and an AWS key id.
    r"|\b(?:Credential=|Signature=|Bearer |SharedKey |x-amz-security-token[:=] ?)[^\s,'\"<]+"
    r"|(?-i:\bA[KS]IA[A-Z0-9]{16}\b)"
)


def is_uri(text: str) -> bool:
    return _SCHEME.match(text) is not None


@dataclass(frozen=True, repr=False)
class Uri:
    """`scheme://user:password@rest?query`. The path is taken as written, with no percent-decoding."""

    scheme: str
    user: str
    password: str | None
    rest: str
    query: str

    @classmethod
    def parse(cls, text: str) -> "Uri":
        scheme, _, rest = text.partition("://")
        user, password = "", None
        if login := _USER.match(rest):
            user, password, rest = login[1], login[2], rest[login.end() :]
        rest, *query = _QUERY.split(rest, maxsplit=1)
        return cls(scheme.lower(), user, password, rest.rstrip("/"), "".join(query))

    @property
    def shown(self) -> str:
        user = f"{self.user}@" if self.user and self.scheme in _PLAIN_USERS else ""
        return f"{self.scheme}://{user}{self.rest}"

    @property
    def options(self) -> dict[str, str]:
        return dict(pair.partition("=")[::2] for pair in self.query.split("&") if pair)

    @property
    def plain_query(self) -> str:
        pairs = [f"{name}={value}" for name, value in self.options.items() if name in _PLAIN_OPTIONS]
        kept = [pair for pair in pairs if "@" not in unquote(pair)]
        return "?" + "&".join(kept) if kept else ""

    @property
    def secrets(self) -> list[str]:
        found = [value for name, value in self.options.items() if f"{name}=" not in self.plain_query]
        found += [self.password or "", "" if self.scheme in _PLAIN_USERS else self.user]
        return [form for text in found for form in (text, unquote(text), quote(unquote(text), safe=""))]

    def escaped(self) -> str:
        """The form that pyarrow's strict parser takes."""
        parts = [self.user] if self.password is None else [self.user, self.password]
        login = ":".join(quote(unquote(part), safe="") for part in parts)
        host, slash, path = self.rest.partition("/")
        query = self.query and f"?{self.query}"
        return f"{self.scheme}://{login and login + '@'}{host}{slash}{quote(path)}{query}"


def secrets_in(settings: Mapping[str, Any]) -> Iterator[str]:
    """The credentials among a file system's arguments."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from secrets_in(value)
        elif isinstance(value, str) and _SECRET_NAME.search(str(name)):
            yield value


def redact(text: str, secrets: Iterable[str]) -> str:
    """A library's message without the known secrets, or anything that looks like one."""
    known = {*secrets, *(os.environ.get(name, "") for name in _SECRET_VARIABLES)}
    for secret in sorted(known, key=len, reverse=True):
        if len(secret) >= 4:  # Shorter ones are flags, such as a SAS token's `sp=rl`.
            text = text.replace(secret, "***")
    return _SECRET_TEXT.sub("***", text)
