"""Which faults are worth another try, and how long to keep trying."""

import random
import re
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError

from gpu_loader.errors import FileError, LoaderError
from gpu_loader.storage.store import R
from gpu_loader.storage.timeouts import call_within, pause
from gpu_loader.storage.uri import redact

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0
# pyarrow reports nearly everything as OSError, so only the text tells the kinds apart.
_STATUS = r"(?:HTTP status|status code|Error:|status=) ?"
_MISSING = re.compile(rf"NO_SUCH_(KEY|BUCKET)|RESOURCE_NOT_FOUND|NOT_FOUND:|BlobNotFound|{_STATUS}404")
_REFUSED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|PERMISSION_DENIED|UNAUTHENTICATED"
    rf"|ExpiredToken|InvalidToken|Auth\w+(Failed|Failure|Mismatch)|AccessControlException|{_STATUS}40[13]"
)
_SHORTER = re.compile(rf"InvalidRange|OUT_OF_RANGE|{_STATUS}416")
_WRONG = re.compile(rf"InvalidObjectState|PermanentRedirect|Unable to load lib|{_STATUS}(301|400|405)")
_BUSY = re.compile(r"REQUEST_TIMEOUT|RequestTimeout|SLOW_DOWN|SlowDown|THROTTLING")
_MISTAKES = (
    AttributeError,
    ImportError,
    IsADirectoryError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
)

_jitter = random.Random()  # Its own generator: retries must not move the user's seeded one.


def retrying(work: Callable[[], R], shown: str, timeout: float, retries: int, secrets: Sequence[str]) -> R:
    """Call `work` until it succeeds. Errors are not chained: a library's own may hold credentials."""
    for attempt in range(retries + 1):
        if attempt:
            pause(min(_FIRST_PAUSE * 2 ** min(attempt - 1, 16), _LONGEST_PAUSE) * _jitter.uniform(0.5, 1))
        try:
            return call_within(timeout, work)
        except (LoaderError, CancelledError):
            raise
        except Exception as error:
            reason = redact(str(error).strip() or type(error).__name__, secrets)
            verdict = _permanent(error)
        if verdict:
            raise FileError(f"{shown} {verdict} ({reason})")
    raise FileError(
        f"cannot reach {shown} after {retries + 1} tries ({reason}); "
        "check the network and the store, or raise timeout= and retries= in Catalog.scan"
    )


def _permanent(error: Exception) -> str | None:
    text, status = str(error), getattr(error, "status", None) or getattr(error, "code", None)
    if _BUSY.search(text):
        return None
    if isinstance(error, PermissionError) or status in (401, 403) or _REFUSED.search(text):
        return "cannot be used: access was refused; check the credentials and their permissions"
    if isinstance(error, FileNotFoundError) or status == 404 or _MISSING.search(text):
        return "does not exist; check the path, or scan again if it was deleted"
    if status == 416 or _SHORTER.search(text):
        return "has changed since it was scanned: it is shorter now; scan again"
    if isinstance(error, _MISTAKES) or _WRONG.search(text):
        return "cannot be used; check the URI, the region and the credentials"
    return None
