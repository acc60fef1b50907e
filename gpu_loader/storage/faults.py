"""What a library's error says about a request: that it may work next time, or why it never will."""

import re
from urllib.parse import quote

_REFUSED = "cannot be used: access was refused; check the credentials and their permissions"
_MISSING = "does not exist; check the path, or scan again if it was deleted"
_SHORTER = "has changed since it was scanned: it is shorter now; scan again"
_WRONG = "cannot be used; check the URI, the region and the credentials"
_UNTRUSTED = "cannot be used: the server's certificate is not trusted; name the authority that signed it"

_BY_STATUS = {401: _REFUSED, 403: _REFUSED, 404: _MISSING, 410: _MISSING, 416: _SHORTER}
_BY_STATUS |= dict.fromkeys((301, 400, 405), _WRONG)
# pyarrow reports nearly everything as OSError, so only the text tells the kinds apart.
_STATUS = re.compile(r"(?:HTTP status|status code|Error:) ?(\d{3})\b")
_BUSY = re.compile(r"REQUEST_TIMEOUT|RequestTimeout|SLOW_DOWN|SlowDown|THROTTLING")
_BY_TEXT = {
    _REFUSED: r"ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|PERMISSION_DENIED"
    r"|UNAUTHENTICATED|ExpiredToken|InvalidToken|Auth\w+(Failed|Failure|Mismatch)|AccessControlException",
    _MISSING: r"NO_SUCH_(KEY|BUCKET)|RESOURCE_NOT_FOUND|NOT_FOUND:|BlobNotFound",
    _SHORTER: r"InvalidRange|OUT_OF_RANGE",
    _UNTRUSTED: r"curlCode: (60|77)\b|CERTIFICATE_VERIFY_FAILED",
    "cannot be fetched while HF_HUB_OFFLINE is set": r"offline mode is enabled",
    _WRONG: r"InvalidObjectState|PermanentRedirect|Unable to load lib",
}
_MISTAKES = (
    AttributeError,
    ImportError,
    IsADirectoryError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
)


def permanent(error: BaseException, path: str) -> str | None:
    """Why a request for `path` cannot succeed, as the rest of a sentence. None if it is worth another try."""
    text, status = _without_names(str(error), path), status_of(error)
    if _BUSY.search(text) or status in (408, 429) or (status or 0) >= 500:
        return None
    if isinstance(error, PermissionError):
        return _REFUSED
    if isinstance(error, FileNotFoundError):
        return _MISSING
    for verdict, words in _BY_TEXT.items():
        if re.search(words, text):
            return verdict
    if status is None and (quoted := _STATUS.search(text)):
        status = int(quoted[1])
    return _BY_STATUS.get(status or 0) or (_WRONG if isinstance(error, _MISTAKES) else None)


def status_of(error: BaseException) -> int | None:
    """The HTTP status, where aiohttp, urllib, gcsfs, Azure, requests or httpx keeps it."""
    found = [getattr(error, name, None) for name in ("status", "status_code")]
    found.append(getattr(getattr(error, "response", None), "status_code", None))
    # aiohttp warns of any look at its `code`.
    status = next(filter(None, found), None) or getattr(error, "code", None)
    return status if isinstance(status, int) and 300 <= status < 600 else None


def _without_names(text: str, path: str) -> str:
    """A message less the URLs and keys that it quotes, since `result=ACCESS_DENIED/` is a fine directory."""
    parts = path.strip("/").split("/")
    for first in range(len(parts)):
        key = "/".join(parts[first:])
        for form in (key, quote(key), quote(key, safe="")):
            # A lone name may be one of the message's own words, unless quotes or slashes set it off.
            around = ("", "") if "/" in key else ("(?<=['\"/>])", "(?=['\"/<])")
            text = re.sub(re.escape(form).join(around), "", text)
    return re.sub(r"in bucket '[^']*'|\w+://\S+", "", text)
