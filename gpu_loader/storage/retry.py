"""How long to keep trying."""

import random
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError

from gpu_loader.errors import FileError, LoaderError
from gpu_loader.storage.faults import permanent
from gpu_loader.storage.store import R
from gpu_loader.storage.timeouts import call_within, pause
from gpu_loader.storage.uri import redact

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0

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
            verdict = permanent(error, shown)
        if verdict:
            raise FileError(f"{shown} {verdict} ({reason})")
    raise FileError(
        f"cannot reach {shown} after {retries + 1} tries ({reason}); "
        "check the network and the store, or raise timeout= and retries= in Catalog.scan"
    )
